//! The decoded files that projects keep.

use std::io;

use stillmade_protocol::{
    AssetId, Label,
    worker::{Asset, PAGE},
};

use super::{
    connection::{Records, queries},
    rows::Record,
};

queries!(assets: Assets);

impl Assets<'_> {
    /// The asset's job must hold its file already, as one of its outputs.
    pub fn add(&self, project: Option<&Label>, asset: &Asset) -> io::Result<()> {
        let values = (asset.asset, project, asset.execution, asset.to_row());
        self.db.run("INSERT INTO assets VALUES (?, ?, ?, ?)", values)?;
        let sql = "INSERT INTO holds SELECT ?, digest, project, bytes FROM holds
                   WHERE holder = ? AND digest = ?";
        match self.db.execute(sql, (asset.asset, asset.execution, asset.sha256))? {
            1 => Ok(()),
            _ => Err(io::Error::other(format!("asset {} is no output of its job", asset.asset))),
        }
    }

    /// The asset's owner is the project's owner now, whoever that was when the asset was made.
    pub fn get(&self, project: Option<&Label>, id: AssetId) -> io::Result<Option<Asset>> {
        let sql = "SELECT json_set(body, '$.owner', owner) FROM assets
                   LEFT JOIN projects ON name = project WHERE id = ? AND project IS ?";
        self.db.record(sql, (id, project))
    }

    pub fn list(&self, project: &Label, after: Option<AssetId>) -> io::Result<Vec<Asset>> {
        let sql = "SELECT json_set(body, '$.owner', owner) FROM assets
                   JOIN projects ON name = project
                   WHERE project = ? AND id > coalesce(?, '') ORDER BY id LIMIT ?";
        self.db.records(sql, (project, after, PAGE))
    }

    pub fn delete(&self, id: AssetId) -> io::Result<()> {
        self.db.run("DELETE FROM assets WHERE id = ?", [id])
    }
}
