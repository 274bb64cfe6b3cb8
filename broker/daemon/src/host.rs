//! One host connection. It has a task of its own, so a slow client delays only itself.

use std::{io, sync::Arc};

use stillmade_jobs::{placements, sources};
use stillmade_lifecycle::ledger::Ledger;
use stillmade_protocol::{
    Label,
    varlink::{Call, Empty, Mode, Server},
    worker::{
        AssetReply, Assets, Error, GrantReply, Jobs, PlacementReply, Placements, ProjectReply,
        Projects, Request, RevisionReply, Revisions, TermsReply,
    },
};

use crate::{
    Broker, blobs,
    catalog::{self, with_source},
    events, jobs,
    runtimes::{self, Work},
};

pub async fn serve(broker: &Arc<Broker>, mut server: Server<Request>) -> io::Result<()> {
    while let Some(call) = server.next().await? {
        match authorize(broker, &call.request).await {
            Ok(()) => answer(broker, &mut server, call).await?,
            Err(error) => server.refuse(error).await?,
        }
    }
    Ok(())
}

async fn authorize(broker: &Broker, request: &Request) -> Result<(), Error> {
    let runtime = match request {
        Request::PlanRuntime(it) => it.name.as_str(),
        Request::InstallRuntime(it) => it.name.as_str(),
        Request::RepairRuntime(it) => &it.runtime,
        Request::RemoveRuntime(it) => &it.runtime,
        _ => return Ok(()),
    };
    runtimes::expect_approved(broker, runtime).await
}

async fn answer(
    broker: &Arc<Broker>,
    server: &mut Server<Request>,
    call: Call<Request>,
) -> io::Result<()> {
    use Request::*;
    let (Call { request, parameters, mode, .. }, Broker { store, lifecycle, .. }) =
        (call, &**broker);
    /// Sends the future's result, as `$reply` if there is one.
    macro_rules! answer {
        ($future:expr $(, $reply:expr)?) => {
            server.answer($future.await$(.map($reply))?).await
        };
    }
    let done = |()| Empty {};
    match request {
        Describe(_) => answer!(catalog::describe(broker)),
        ListKeys(_) => answer!(store.with(|it| Ok(it.read(|it| it.keys())?))),
        GetStatus(_) => answer!(async { Ok(lifecycle.status().await?) }),
        ListJobs(it) => answer!(async { Ok(lifecycle.jobs(*it).await?) }, |jobs| Jobs { jobs }),
        ListReceipts(it) => {
            answer!(lifecycle.with(move |ledger| Ok(ledger.receipts(it.cursor.unwrap_or(0))?)))
        }
        SealPackage(it) => answer!(catalog::seal_package(broker, *it)),

        SealSource(it) => answer!(with_source(broker, |store| sources::seal(store, *it))),
        EditSource(it) => answer!(with_source(broker, |store| sources::edit(store, *it))),
        SealPreview(it) => answer!(with_source(broker, |store| sources::seal_preview(store, *it))),
        ComparePreview(it) => answer!(with_source(broker, |store| sources::compare(store, *it))),
        Preflight(it) => answer!(with_source(broker, |store| sources::preflight(store, *it))),
        GetAllowance(it) => answer!(catalog::allowance(broker, it.project)),
        GetBuild(it) => {
            answer!(store.with(move |store| stillmade_jobs::candidate(store, it.execution)))
        }

        ListRuntimes(_) => answer!(catalog::list_runtimes(broker)),
        GetRuntime(it) => answer!(catalog::get_runtime(broker, &it.runtime)),
        PlanRuntime(it) => answer!(runtimes::plan(broker, Some(it.name), None)),
        InstallRuntime(it) => {
            runtimes::carry_out(broker, server, mode, Work::Install(Some(it.name), None)).await
        }
        RepairRuntime(it) => {
            runtimes::carry_out(broker, server, mode, Work::Repair(it.runtime, None)).await
        }
        RemoveRuntime(it) => answer!(runtimes::remove_for_host(broker, &it.runtime), done),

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

        PutProject(it) => {
            answer!(lifecycle.put_project(*it), |project| { ProjectReply { project } })
        }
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
        DeleteAsset(it) => answer!(
            change(broker, it.project.clone(), move |ledger| ledger
                .delete_asset(&it.project, it.asset)),
            done
        ),
        DeleteResult(it) => {
            answer!(lifecycle.with(move |ledger| ledger.delete_result(it.execution)), done)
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
