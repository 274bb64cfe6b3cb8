//! Each project's allowance of Git traffic. Only an accepted fetch gives a reservation back.

use stillmade_protocol::{
    journal,
    worker::{Failure, Traffic},
};
use stillmade_receipt::Bindings;
use tracing::info;

use super::Ledger;
use crate::JobError;

impl Ledger {
    pub fn reserve_traffic(
        &self,
        job: &Bindings,
        used: Traffic,
        most: Traffic,
        allowance: Traffic,
    ) -> Result<(), JobError> {
        let (project, Traffic { requests, bytes }) = (job.project.as_ref(), most);
        self.write(|records| {
            records.shrink_reservation(job.execution, used)?;
            let [measured, reserved] = records.traffic(project)?;
            for (unit, needed, used, limit) in [
                ("requests", requests, measured.requests + reserved.requests, allowance.requests),
                ("bytes", bytes, measured.bytes + reserved.bytes, allowance.bytes),
            ] {
                if used + needed > limit {
                    let message = format!(
                        "the fetch could take {needed} {unit}, and {used} of the {limit} for 24 hours are used \
                         or reserved; wait, lower its limits, or have the admin raise the allowance"
                    );
                    let stage = Some("acquire".into());
                    return Err(JobError::from(Failure { stage, ..Failure::new("allowance-used", message) }));
                }
            }
            Ok(records.reserve_traffic(job.execution, project, most)?)
        })?;
        info!(
            message_id = journal::TRAFFIC_RESERVED,
            stillmade_requests = requests,
            stillmade_bytes = bytes,
            "Reserved {requests} requests and {bytes} bytes",
        );
        Ok(())
    }
}
