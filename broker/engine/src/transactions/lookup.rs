//! Finds the record that a request names, or says which part of the name is unknown.

use stillmade_protocol::{
    AssetId, GrantId, Label, RevisionId,
    worker::{Asset, Error, Grant, Placement, Project, Revision},
};
use stillmade_store::Records;

pub fn expect_project(records: &Records, name: &Label) -> Result<Project, Error> {
    records.projects().get(name)?.ok_or_else(|| Error::not_found("project", name))
}

pub fn expect_placement(
    records: &Records,
    project: &Label,
    name: &Label,
) -> Result<Placement, Error> {
    expect_project(records, project)?;
    records.placements().get(project, name)?.ok_or_else(|| Error::not_found("placement", name))
}

pub fn expect_revision(
    records: &Records,
    project: &Label,
    placement: &Label,
    id: RevisionId,
) -> Result<Revision, Error> {
    expect_placement(records, project, placement)?;
    records.revisions().get(project, placement, id)?.ok_or_else(|| Error::not_found("revision", id))
}

pub fn expect_asset(records: &Records, project: &Label, id: AssetId) -> Result<Asset, Error> {
    records.assets().get(Some(project), id)?.ok_or_else(|| Error::not_found("asset", id))
}

pub fn expect_grant(records: &Records, id: GrantId) -> Result<Grant, Error> {
    records.grants().get(id)?.ok_or_else(|| Error::not_found("grant", id))
}
