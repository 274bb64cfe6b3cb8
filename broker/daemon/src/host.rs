//! One host connection. It has a task of its own, so a slow client delays only itself.

use std::io;

use stillmade_jobs::placements;
use stillmade_lifecycle::ledger::Ledger;
use stillmade_protocol::{
    Label,
    varlink::{Call, Empty, Mode, Server},
    worker::{
        AssetReply, Assets, Error, GrantReply, Keys, PlacementReply, Placements, ProjectReply,
        Projects, Request, RevisionReply, Revisions, TermsReply,
    },
};

use crate::{Broker, blobs, catalog, events, jobs};

pub async fn serve(broker: &Broker, mut server: Server<Request>) -> io::Result<()> {
    while let Some(call) = server.next().await? {
        answer(broker, &mut server, call).await?;
    }
    Ok(())
}

async fn answer(
    broker: &Broker,
    server: &mut Server<Request>,
    call: Call<Request>,
) -> io::Result<()> {
    use Request::*;
    let (Call { request, parameters, mode, .. }, Broker { store, lifecycle, .. }) = (call, broker);
    /// Sends the future's result, as `$reply` if there is one.
    macro_rules! answer {
        ($future:expr $(, $reply:expr)?) => {
            server.answer($future.await$(.map($reply))?).await
        };
    }
    let done = |()| Empty {};
    match request {
        Describe(_) => answer!(catalog::describe(broker)),
        ListKeys(_) => answer!(store.with(|it| Ok(it.read(|it| it.keys())?)), |keys| Keys { keys }),
        SealSource(it) => answer!(catalog::seal_source(broker, *it)),
        SealPackage(it) => answer!(catalog::seal_package(broker, *it)),

        PutBlob(it) => answer!(store.with(|store| blobs::put(store, *it))),
        GetBlob(it) => answer!(store.with(|store| blobs::get(store, *it))),
        Upload(_) | Download(_) if mode != Mode::Upgrade => {
            server.refuse(Error::invalid("upgrade", "this method needs the flag")).await
        }
        Upload(it) => blobs::upload(store, server, *it).await,
        Download(it) => blobs::download(store, server, *it).await,

        Prepare(it) => answer!(jobs::prepare(broker, *it), |terms| TermsReply { terms }),
        Submit(it) => answer!(jobs::submit(broker, *it, parameters)),
        Execute(it) => answer!(jobs::execute(broker, *it, parameters)),
        Follow(it) => jobs::follow(broker, server, it.execution, mode).await,
        GetJob(it) => answer!(jobs::get(broker, it.execution)),
        Cancel(it) => answer!(jobs::cancel(broker, it.execution)),
        Checkpoint(it) => answer!(lifecycle.checkpoint(it.execution)),

        Open(it) => {
            answer!(change(broker, it.project.clone(), move |ledger| placements::open(ledger, &it)))
        }
        ApplyInputs(it) => answer!(
            change(broker, it.project.clone(), |ledger| placements::apply_inputs(ledger, *it)),
            |terms| TermsReply { terms }
        ),
        Dispose(it) => answer!(
            change(broker, it.project.clone(), move |ledger| ledger
                .dispose(&it.project, &it.placement)),
            done
        ),
        GetPlacement(it) => answer!(
            lifecycle.with(move |ledger| ledger.placement(&it.project, &it.placement)),
            |placement| PlacementReply { placement }
        ),
        ListPlacements(it) => answer!(
            lifecycle.with(move |ledger| ledger.placements(&it.project, it.after.as_ref())),
            |placements| Placements { placements }
        ),
        CopyPlacement(it) => {
            answer!(lifecycle.with(|ledger| ledger.copy_placement(*it)), |placement| {
                PlacementReply { placement }
            })
        }
        DeletePlacement(it) => answer!(
            change(broker, it.project.clone(), move |ledger| ledger
                .delete_placement(&it.project, &it.placement)),
            done
        ),

        ImportRevision(it) => answer!(
            change(broker, it.project.clone(), |ledger| placements::import_revision(ledger, *it)),
            |revision| RevisionReply { revision }
        ),
        Restore(it) => answer!(
            change(broker, it.project.clone(), move |ledger| ledger.restore(&it)),
            |revision| RevisionReply { revision }
        ),
        GetRevision(it) => answer!(lifecycle.with(move |ledger| ledger.revision(
            &it.project,
            &it.placement,
            it.revision
        ))),
        ListRevisions(it) => answer!(
            lifecycle.with(move |ledger| ledger.revisions(&it.project, &it.placement, it.before)),
            |revisions| Revisions { revisions }
        ),
        DeleteRevision(it) => answer!(
            lifecycle.with(move |ledger| ledger.delete_revision(
                &it.project,
                &it.placement,
                it.revision
            )),
            done
        ),

        PutProject(it) => answer!(lifecycle.with(|ledger| ledger.put_project(*it)), |project| {
            ProjectReply { project }
        }),
        GetProject(it) => {
            answer!(lifecycle.with(move |ledger| ledger.project(&it.project)), |project| {
                ProjectReply { project }
            })
        }
        ListProjects(it) => {
            answer!(lifecycle.with(move |ledger| ledger.projects(it.after.as_ref())), |projects| {
                Projects { projects }
            })
        }
        DeleteProject(it) => answer!(
            change(broker, it.project.clone(), move |ledger| ledger.delete_project(&it.project)),
            done
        ),
        Events(it) => events::follow(broker, server, *it, mode).await,

        GetAsset(it) => {
            answer!(lifecycle.with(move |ledger| ledger.asset(&it.project, it.asset)), |asset| {
                AssetReply { asset }
            })
        }
        ListAssets(it) => {
            answer!(lifecycle.with(move |ledger| ledger.assets(&it.project, it.after)), |assets| {
                Assets { assets }
            })
        }
        DeleteAsset(it) => {
            answer!(lifecycle.with(move |ledger| ledger.delete_asset(&it.project, it.asset)), done)
        }

        CreateGrant(it) => {
            answer!(lifecycle.with(|ledger| ledger.create_grant(*it)), |grant| GrantReply { grant })
        }
        GetGrant(it) => answer!(lifecycle.with(move |ledger| ledger.grant(it.grant)), |grant| {
            GrantReply { grant }
        }),
        RevokeGrant(it) => answer!(jobs::revoke(broker, it.grant)),
    }
}

/// Commits a change, and returns once the jobs that it has overtaken are gone.
async fn change<T: Send + 'static>(
    broker: &Broker,
    project: Label,
    work: impl FnOnce(&Ledger) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let value = broker.lifecycle.with(work).await?;
    broker.lifecycle.review(project).await?;
    Ok(value)
}
