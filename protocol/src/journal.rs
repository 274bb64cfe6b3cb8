//! The `MESSAGE_ID` of each kind of journal entry. Admins filter by these IDs, so an ID must never
//! change. `packaging/systemd/stillmade-worker.catalog` explains each one.
//!
//! Job output and secrets never enter the journal. Text from a caller goes into a field of its own.
//! journald's protocol frames each field by its length, so such text cannot forge another field.

use std::io;

use tracing::Level;
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

pub const REQUEST_REFUSED: &str = "e044f4909f314ca4837d2dfec40d7619";
pub const WORKER_FAULT: &str = "65841f0b60e84e74b1340bcc6b29f262";
pub const KEY_CREATED: &str = "b879cc399cfd4d48aced086e5753086f";
pub const SOURCE_SEALED: &str = "64cedd8832f54adbb8fce583d9241eb4";
pub const PREVIEW_SEALED: &str = "23a8a58bded64fa091ed001e54e79a6a";
pub const TRAFFIC_RESERVED: &str = "76c617f261d14aeba7f4891963188426";
pub const FETCH_FORWARDED: &str = "4499f76882ed44bb844c9d02b74968f7";
pub const PACKAGE_SEALED: &str = "2f795114bff142a59e8b85d3edd0e576";
pub const JOB_QUEUED: &str = "b24184e553104862a27d19d6bb47c6b8";
pub const JOB_DISPATCHED: &str = "539f928cbd274c0a9707f9ee5c67e650";
pub const CANCEL_REQUESTED: &str = "fde4fca3166048aab493c01c91b97a7b";
pub const JOB_ENDED: &str = "0f8a54daf95e49ef9e2ca7fc607bf0c3";
pub const RUNTIME_SEALED: &str = "3aaaf3b9c8d9457aa81dce1e8bdfe0d2";
pub const RUNTIME_MOUNTED: &str = "62d6f7faf84445c4b56de7541ad1f9bb";
pub const FENCE_WRITTEN: &str = "49e1691d271c4b1a8af256a325727697";
pub const SPARE_FENCED: &str = "8d1f4b6e27c94a05b3e7f0a9c65d2148";
pub const SPARE_FAILED: &str = "f47a09c3d1e6428b9a52c8e07b3d6f91";
pub const TREE_STAGED: &str = "a2fd0e99f8264aa99885aedd0736bd50";
pub const POLICY_MISMATCH: &str = "4502665b6f1b4c779dcbee5fac2bcfe6";
pub const RUN_RELEASED: &str = "cd82a504320a4bb897e08cd507bb25f2";
pub const RUN_ENDED: &str = "0612280520f647e09fc21a19fb833e29";
pub const RUN_CAPTURED: &str = "524cc130e1484f538e056b8b2148cd52";
pub const RUN_RESUMED: &str = "5a47a4dbc20f49298f30928145ec2ca2";
pub const FENCE_KEPT: &str = "2b364535e58541c2b35eb4ee5fdfc6af";
pub const FENCE_RELEASED: &str = "2fa43dfcd5364efb8c109b930a15ce8d";
pub const PROJECT_CHANGED: &str = "1db0d89637574a3cbe4b65e1b4353ae4";
pub const PROJECT_DELETED: &str = "e4382a43d8284fffa373a092506d87ae";
pub const PLACEMENT_CHANGED: &str = "f218fbe52ce74c73a0b4809228f1dd63";
pub const REVISION_ACCEPTED: &str = "cae087a0bab14b68a732a4e1975c98ad";
pub const CONTENT_DELETED: &str = "0b9e6ecd3529495a9834d61065597d48";
pub const GRANT_CREATED: &str = "e0d0c4c223f24fe593bcb914952efa38";
pub const GRANT_REVOKED: &str = "b909aac3955f4167b78533d5ce987302";
pub const CHECKPOINT_SIGNED: &str = "272b9fc5d07f4376a1de939901619de2";
pub const UNKNOWN_RESOLVED: &str = "71d67c10e3824da29b4e0df642b8e77f";
pub const STORE_COLLECTED: &str = "fd28faa20f66409dbf7bf9a1982f1bcb";
pub const STORE_CHECKED: &str = "1d8ccde5d2204e8bb8ebda372289b089";
pub const STORE_BACKED_UP: &str = "165c4537f336481984e6979ab13f4452";
pub const STORE_RESTORED: &str = "22de8ea5123842ea9fb4485343675bfa";
pub const LIMIT_REACHED: &str = "9e735247d52b460d9248104cfcec8f21";
pub const RUNTIME_ENABLED: &str = "1d6b7c85a171424c80ddad62553cac08";
pub const RUNTIME_BLOCKED: &str = "1bca44051d754223a634bf54bd025251";
pub const RUNTIME_UNBLOCKED: &str = "8be7cf40e08a435896ce9777f8bd36d3";
pub const RUNTIME_RETIRED: &str = "6b6d458e75c5404ca2df336ae4c60428";
pub const RUNTIME_REMOVED: &str = "7c2f0719863549c6a05a1a6f1c5ee4ec";
pub const RUNTIME_DAMAGED: &str = "701af694d2fc48998b4eadf7c9d77a45";
pub const RUNTIME_BUILT: &str = "1a605b4a8adb4ded8fa2c6bf305f5126";
pub const RUNTIME_REFUSED: &str = "b3f1c6a0d87e4e52a1c94f7d20e6b853";
pub const KEY_IMPORTED: &str = "7e49d0c2a6b14f3b8d5e1c0f92a7e6d4";
pub const KEY_REVOKED: &str = "b9d50ccae33f469786e088611ce86357";
pub const DRAIN_CHANGED: &str = "331c21a5121e42b3af900afbd928b579";
pub const JOURNAL_TESTED: &str = "5c0b7f0e6f4a4d0c9a3e81d2b7c46f19";
pub const DEBUG_OPENED: &str = "f1983ac0b5014744af468815009e4475";
pub const ADAPTER_ASKED: &str = "0c5e3f1b7a9d4e26b8f04a6d92c7e513";
pub const SESSION_CLOSING: &str = "a7d2946e0b3c4f18952e6c1d8b40f7a9";
pub const RECOVERY_POINT_FAILED: &str = "6b0f2d8e41a7492c8d35f9c1e07a5b64";
pub const SAVE_FAILED: &str = "3e81b5c9f62d47a0ad4c07e9b1f58d26";
pub const LEASE_CHANGED: &str = "d94f0a27c58e41b3867b2e5a0c3d9f14";
pub const TOKEN_CREATED: &str = "58b6e1d40f7a4c929e3d5b8a6f21c0e7";
pub const VIEWER_REVOKED: &str = "c2a07d93e4b14865b1f9d6e37a58c402";
pub const STREAM_CHANGED: &str = "71f3c8a5d02e4b6fa9c4e8b25d1706f3";
pub const STREAM_REFUSED: &str = "e6049b7c1a3f4d85b72a9f0c4e6d318b";
pub const PACKAGE_REVIEWED: &str = "3cf89d5e482b4f4fa0c2a463450e4f1d";
pub const PACKAGE_WITHDRAWN: &str = "17f37e0d2bc34c879d3a3b95814e7b47";
pub const PACKAGE_REINSTATED: &str = "ab3d30c421b54faa89378da04f392295";
pub const AUTHORING_GRANT_CHANGED: &str = "0fd59b7ab4cf46d2a70310e8f40cd296";
pub const TURN_RESERVED: &str = "6e4ace562c6344b28032ee0dc8574f5f";
pub const TURN_ENDED: &str = "e78ab844233b40988aab592243c709e1";
pub const CANDIDATE_CHANGED: &str = "27b9ecaca4a64c179816a780d1cd1eed";

/// Every receipt is recorded in a journal entry that has one of these IDs.
pub const OF_RECEIPTS: [&str; 3] = [JOB_ENDED, CHECKPOINT_SIGNED, PACKAGE_REVIEWED];

/// Sends the worker's own `tracing` events to journald, with each field's name in capitals.
pub fn connect(identifier: &str) -> io::Result<()> {
    let priorities = PriorityMappings { info: Priority::Informational, ..Default::default() };
    let journal = tracing_journald::layer()?
        .with_field_prefix(None)
        .with_syslog_identifier(identifier.into())
        .with_priority_mappings(priorities);
    let ours = Targets::new().with_target("stillmade", Level::INFO);
    tracing_subscriber::registry().with(ours).with(journal).try_init().map_err(io::Error::other)
}
