//! Answers the calls of `io.stillmade.Worker` on one connection. Each connection has a task of its
//! own, so a slow client delays only itself.

use std::{io, sync::Arc, time::Duration};

use stillmade_engine::transactions::{self, lookup, projects, results, revisions};
use stillmade_jobs::{desktop, packages, placements::import_revision, sources};
use stillmade_protocol::{
    varlink::{Call, Empty, Mode, Server},
    worker::{
        AssetReply, Assets, AuthoringGrantReply, Candidates, DesktopTools, Error, GrantReply, Jobs,
        LeaseReply, PlacementReply, Placements, ProjectReply, Projects, Request, RevisionReply,
        Revisions, Revoked, SessionOpened, Sessions, Stored, TermsReply,
    },
};
use tokio::{net::UnixStream, time::timeout};

use crate::{
    authoring, blobs,
    broker::Broker,
    capacity::{Capacity, Kind},
    catalog, events, jobs, placements,
    runtimes::{self, Work},
    sessions, uploads,
};

const CHUNK_BYTES: usize = blobs::CHUNK_BYTES as usize;
/// An upload up to this length takes so little memory that it need not wait for any.
const SMALL_UPLOAD_BYTES: u64 = 64 << 10;

pub async fn serve(
    broker: &Arc<Broker>,
    capacity: &Capacity,
    socket: UnixStream,
) -> io::Result<()> {
    let mut server =
        Server::within(socket, capacity.memory.clone(), |reason| Error::Busy { reason });
    loop {
        let next_call = capacity.ordinary_threads.apply(server.next());
        let call = match capacity.while_idle(next_call).await {
            Ok(Ok(Some(call))) => call,
            Ok(closed) => return closed.map(drop),
            // The client is told why only if that needs no waiting.
            Err(evicted) => return timeout(Duration::ZERO, server.refuse(evicted)).await?,
        };
        // Boxing the call's state keeps an idle connection small.
        Box::pin(admit(broker, capacity, &mut server, call)).await?;
    }
}

async fn admit(
    broker: &Arc<Broker>,
    capacity: &Capacity,
    server: &mut Server<Request>,
    mut call: Call<Request>,
) -> io::Result<()> {
    let kind = Kind::of(&call.request, call.mode);
    let admitted = async {
        let admitted = capacity.admit(kind)?;
        admitted.threads().apply(authorize(broker, &call.request)).await.map(|()| admitted)
    };
    let admitted = match admitted.await {
        Ok(admitted) => admitted,
        Err(error) => {
            drop(call);
            return server.refuse(error).await;
        }
    };
    if matches!(kind, Kind::Waiting | Kind::Transfer) {
        // These requests are small, however much white space they were sent with.
        call.parameters = String::new();
        server.release_call();
    }
    match &call.request {
        Request::Upload(upload) if upload.length <= SMALL_UPLOAD_BYTES => {}
        Request::Upload(_) => server.reserve_transfer(CHUNK_BYTES).await,
        // The file that is being read buffers a second chunk.
        Request::Download(_) => server.reserve_transfer(2 * CHUNK_BYTES).await,
        _ => {}
    }
    // A grant that this call is refused for must stay expired, even if the clock then goes back.
    admitted.threads().apply(broker.engine.record_expiries()).await;
    admitted.threads().apply(answer(broker, server, call)).await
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
    let (
        Call { request, parameters, mode, .. },
        Broker { store, engine, sessions: open, authoring: author, .. },
    ) = (call, &**broker);
    /// Sends the future's result, after wrapping it with `$reply` if that is given.
    macro_rules! answer {
        ($future:expr $(, $reply:expr)?) => {
            server.answer($future.await$(.map($reply))?).await
        };
    }
    /// Does the same within the memory budget, for a method that only reads and can have a large reply.
    macro_rules! answer_large {
        ($future:expr $(, $reply:expr)?) => {
            server.answer_large(async { $future.await$(.map($reply))? }).await
        };
    }
    let (done, lease) = (|()| Empty {}, |lease| LeaseReply { lease });
    match request {
        Describe(_) => answer!(catalog::describe(broker)),
        ListKeys(_) => answer!(store.query(|records| Ok(records.keys().list()?))),
        GetStatus(_) => answer!(async { Ok(engine.status().await?) }),
        ListJobs(it) => {
            answer_large!(async { Ok(engine.jobs(*it).await?) }, |jobs| Jobs { jobs })
        }
        ListReceipts(it) => {
            answer_large!(
                store.query(move |records| results::receipts(records, it.cursor.unwrap_or(0)))
            )
        }
        SealPackage(it) => answer!(catalog::seal_package(broker, *it)),

        GetPackage(it) => {
            answer_large!(store.query(move |records| packages::details(records, it.package)))
        }
        ExportPackage(it) => {
            answer!(store.with(move |store| packages::export(store, it.package)), |blob| Stored {
                blob
            })
        }
        ReviewPackage(it) => authoring::review(broker, server, *it, mode).await,

        GetProvider(it) => server.reply(author.provider(it.probe == Some(true)).await).await,
        CreateAuthoringGrant(it) => {
            answer!(authoring::create_grant(broker, *it), |grant| AuthoringGrantReply { grant })
        }
        RevokeAuthoringGrant(it) => {
            answer!(author.revoke_grant(it.grant), |grant| AuthoringGrantReply { grant })
        }
        Author(it) => answer!(authoring::author(broker, *it, parameters)),
        GetCandidate(it) => authoring::follow(broker, server, it.candidate, mode).await,
        ListCandidates(it) => {
            answer_large!(author.list(it.before), |candidates| Candidates { candidates })
        }
        ResumeCandidate(it) => answer!(author.resume(*it)),
        StopCandidate(it) => answer!(author.stop(it.candidate)),
        DeleteCandidate(it) => answer!(author.delete(it.candidate), done),

        ListDesktopTools(_) => {
            let config = broker.config.clone();
            answer!(store.with(move |it| desktop::list_tools(it, &config)), |tools| DesktopTools {
                tools
            })
        }
        SealDesktopPackage(it) => answer!(catalog::seal_desktop_package(broker, *it)),
        ImportDocument(it) => answer!(
            broker.change(it.project.clone(), |store| desktop::import_document(store, *it)),
            |revision| RevisionReply { revision }
        ),

        SealSource(it) => answer!(store.with_source(|store| sources::seal(store, *it))),
        EditSource(it) => answer!(store.with_source(|store| sources::edit(store, *it))),
        SealPreview(it) => answer!(store.with_source(|store| sources::seal_preview(store, *it))),
        ComparePreview(it) => answer!(store.with_source(|store| sources::compare(store, *it))),
        Preflight(it) => answer!(store.with_source(|store| sources::preflight(store, *it))),
        GetAllowance(it) => answer!(catalog::allowance(broker, it.project)),
        GetBuild(it) => {
            answer_large!(
                store.with(move |store| stillmade_jobs::submitted_build(store, it.execution))
            )
        }

        ListRuntimes(_) => answer!(catalog::list_runtimes(broker)),
        GetRuntime(it) => answer_large!(catalog::get_runtime(broker, &it.runtime)),
        PlanRuntime(it) => answer!(runtimes::plan(broker, Some(it.name), None)),
        InstallRuntime(it) => {
            runtimes::carry_out(broker, server, mode, Work::Install(Some(it.name), None)).await
        }
        RepairRuntime(it) => {
            runtimes::carry_out(broker, server, mode, Work::Repair(it.runtime, None)).await
        }
        RemoveRuntime(it) => answer!(runtimes::remove_for_host(broker, &it.runtime), done),

        PutBlob(it) => answer!(store.with(|store| blobs::put(store, *it))),
        GetBlob(it) => answer_large!(store.with(|store| blobs::get(store, *it))),
        Upload(_) | Download(_) if mode != Mode::Upgrade => {
            server.refuse(Error::invalid("upgrade", "Upload and Download need it to be true")).await
        }
        Upload(it) => uploads::upload(store, &broker.uploads, server, *it).await,
        Download(it) => blobs::download(store, server, *it).await,

        Prepare(it) => answer!(jobs::prepare(broker, *it), |terms| TermsReply { terms }),
        Submit(it) => answer!(jobs::submit(broker, *it, parameters)),
        Execute(it) => answer!(jobs::execute(broker, *it, parameters)),
        Follow(it) => jobs::follow(broker, server, it.execution, mode).await,
        GetJob(it) => answer_large!(jobs::get(broker, it.execution)),
        Cancel(it) => jobs::cancel(broker, server, it.execution).await,
        Checkpoint(it) => answer!(sessions::checkpoint(broker, it.execution)),

        PrepareSession(it) => answer!(open.prepare(*it), |terms| TermsReply { terms }),
        OpenSession(it) => {
            answer!(open.open(*it, parameters, None), |session| SessionOpened { session })
        }
        GetSession(it) => sessions::follow(broker, server, it.session, mode).await,
        ListSessions(it) => {
            server.reply(Sessions { sessions: open.list(it.project.as_ref()) }).await
        }
        SaveSession(it) => answer!(async { open.get(it.session)?.save(it.actor).await }),
        ExportSession(it) => answer!(sessions::export(broker, *it, parameters)),
        CloseSession(it) => answer!(sessions::close(broker, it.session)),
        GetRecording(it) => answer_large!(async { open.get(it.session)?.recording() }),
        CreateToken(it) => server.answer(open.create_token(*it)).await,
        RevokeViewer(it) => {
            answer!(async { open.get(it.session)?.revoke(&it.actor).await }, done)
        }
        AcquireLease(it) => {
            answer!(async { open.get(it.session)?.acquire_lease(*it).await }, lease)
        }
        RenewLease(it) => {
            answer!(async { open.get(it.session)?.renew_lease(it.actor, it.seconds) }, lease)
        }
        ReleaseLease(it) => {
            answer!(async { open.get(it.session)?.release_lease(&it.actor).await }, done)
        }

        Open(it) => answer!(placements::open(broker, *it)),
        ApplyInputs(it) => {
            answer!(placements::apply_inputs(broker, *it), |terms| TermsReply { terms })
        }
        Dispose(it) => answer!(placements::dispose(broker, it.project, it.placement), done),
        GetPlacement(it) => answer!(
            store.query(move |records| lookup::expect_placement(
                records,
                &it.project,
                &it.placement
            )),
            |placement| PlacementReply { placement }
        ),
        ListPlacements(it) => answer_large!(
            store.query(move |records| transactions::placements::list(
                records,
                &it.project,
                it.after.as_ref()
            )),
            |placements| Placements { placements }
        ),
        CopyPlacement(it) => {
            answer!(store.with(|store| transactions::placements::copy(store, *it)), |placement| {
                PlacementReply { placement }
            })
        }
        DeletePlacement(it) => answer!(
            broker.change(it.project.clone(), move |store| transactions::placements::delete(
                store,
                &it.project,
                &it.placement
            )),
            done
        ),

        ImportRevision(it) => answer!(
            broker.change(it.project.clone(), |store| import_revision(store, *it)),
            |revision| RevisionReply { revision }
        ),
        Restore(it) => answer!(
            broker.change(it.project.clone(), move |store| revisions::restore(store, &it)),
            |revision| RevisionReply { revision }
        ),
        GetRevision(it) => answer_large!(store.with(move |store| revisions::files(
            store,
            &it.project,
            &it.placement,
            it.revision
        ))),
        ListRevisions(it) => answer_large!(
            store.query(move |records| revisions::list(
                records,
                &it.project,
                &it.placement,
                it.before
            )),
            |revisions| Revisions { revisions }
        ),
        DeleteRevision(it) => answer!(
            store.with(move |store| revisions::delete(
                store,
                &it.project,
                &it.placement,
                it.revision
            )),
            done
        ),

        PutProject(it) => {
            answer!(engine.put_project(*it), |project| { ProjectReply { project } })
        }
        GetProject(it) => {
            answer!(
                store.query(move |records| lookup::expect_project(records, &it.project)),
                |project| { ProjectReply { project } }
            )
        }
        ListProjects(it) => {
            answer_large!(
                store.query(move |records| projects::list(records, it.after.as_ref())),
                |projects| { Projects { projects } }
            )
        }
        DeleteProject(it) => answer!(
            broker.change(it.project.clone(), move |store| projects::delete(store, &it.project)),
            done
        ),
        Events(it) => events::follow(broker, server, *it, mode).await,

        GetAsset(it) => {
            answer!(
                store.query(move |records| lookup::expect_asset(records, &it.project, it.asset)),
                |asset| { AssetReply { asset } }
            )
        }
        ListAssets(it) => {
            answer_large!(
                store.query(move |records| projects::assets(records, &it.project, it.after)),
                |assets| { Assets { assets } }
            )
        }
        DeleteAsset(it) => answer!(placements::delete_asset(broker, *it), done),
        DeleteResult(it) => {
            answer!(store.with(move |store| results::delete(store, it.execution)), done)
        }

        CreateGrant(it) => {
            answer!(engine.create_grant(*it), |grant| GrantReply { grant })
        }
        GetGrant(it) => {
            answer!(store.query(move |records| lookup::expect_grant(records, it.grant)), |grant| {
                GrantReply { grant }
            })
        }
        RevokeGrant(it) => answer!(engine.revoke_grant(it.grant), |stopped| Revoked { stopped }),
    }
}
