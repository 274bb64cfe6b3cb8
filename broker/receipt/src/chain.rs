//! Audits the chain of a worker's receipts, in which each receipt names the digest of the one
//! before. The audit needs only public keys, and takes the receipts in any order.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use stillmade_dsse::{Error, PublicKey};
use stillmade_protocol::{Digest, worker::Receipt};

use crate::{
    envelope::{Verified, read_unverified, verify},
    statement::Link,
};

pub struct Audit {
    trusted: Vec<PublicKey>,
    revoked: Vec<Digest>,
    /// Maps each receipt's sequence number and digest to the previous receipt's digest and the
    /// trust in the receipt's own key.
    links: BTreeMap<(u64, Digest), (Option<Digest>, KeyTrust)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum KeyTrust {
    Trusted,
    Revoked,
    Unknown,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub problems: Vec<String>,
    pub receipts: usize,
    /// How many receipts lack a trusted signature and are accepted by their digest alone. Either an
    /// accepted receipt links back to them, or their key is revoked and their digest was witnessed.
    pub vouched_by_hash: usize,
    /// The receipts that have no successor. There is more than one only after a restore.
    pub heads: Vec<Digest>,
}

impl Audit {
    pub fn new(trusted: Vec<PublicKey>, revoked: Vec<Digest>) -> Self {
        Self { trusted, revoked, links: BTreeMap::new() }
    }

    pub fn add(&mut self, receipt: &Receipt) -> Result<(), Error> {
        let is_revoked = receipt.signatures.iter().any(|it| self.revoked.contains(&it.keyid));
        let (Verified { statement, digest }, trust) = match verify(receipt, &self.trusted) {
            Err(Error::UnknownKey) if is_revoked => (read_unverified(receipt)?, KeyTrust::Revoked),
            Err(Error::UnknownKey) => (read_unverified(receipt)?, KeyTrust::Unknown),
            verified => (verified?, KeyTrust::Trusted),
        };
        let Link { sequence, previous, .. } = statement.predicate.link;
        self.links.insert((sequence, digest), (previous, trust));
        Ok(())
    }

    /// Checks the chain. `witnessed` holds receipt digests from an independent record, such as the
    /// journal. Without them, the removal of the newest receipts cannot be detected.
    pub fn finish(self, witnessed: BTreeSet<Digest>) -> Findings {
        let mut findings = Findings { receipts: self.links.len(), ..Findings::default() };
        let (mut followed, mut vouched) = (BTreeSet::new(), BTreeSet::new());
        for (&(sequence, digest), &(previous, trust)) in self.links.iter().rev() {
            let before = sequence.saturating_sub(1);
            if previous.map_or(before != 0, |it| !self.links.contains_key(&(before, it))) {
                findings.problems.push(format!("receipt {before} is missing, or was changed"));
            }
            let is_witnessed = trust == KeyTrust::Revoked && witnessed.contains(&digest);
            if trust == KeyTrust::Trusted || is_witnessed || vouched.contains(&digest) {
                findings.vouched_by_hash += usize::from(trust != KeyTrust::Trusted);
                vouched.extend(previous);
            } else {
                findings.problems.push(format!("no trusted key vouches for receipt {sequence}"));
            }
            findings.heads.extend((!followed.contains(&digest)).then_some(digest));
            followed.extend(previous);
        }
        let present: BTreeSet<_> = self.links.keys().map(|(_, digest)| digest).collect();
        for digest in witnessed.iter().filter(|digest| !present.contains(digest)) {
            findings.problems.push(format!("receipt {digest} was issued, but is missing"));
        }
        findings
    }
}
