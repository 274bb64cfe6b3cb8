//! Answers the calls of `io.stillmade.Worker` on one connection. Each connection has a task of its
//! own, so a slow client delays only itself.

use std::{io, time::Duration};

use stillmade_engine::transactions::{self, lookup, projects, results, revisions};
use stillmade_jobs::{
    self as jobs, InstallTask, desktop, packages, placements::import_revision, sources,
};
use stillmade_protocol::{
    varlink::{Call, Empty, Mode, Server},
    worker::{
        AssetReply, Assets, AuthoringGrantReply, Candidates, DesktopTools, Error, GrantReply,
        JobReply, Jobs, LeaseReply, PlacementReply, Placements, ProjectReply, Projects, Request,
        RevisionReply, Revisions, Revoked, SealedPackage, SessionOpened, Sessions, Stored,
        TermsReply,
    },
};
use tokio::{net::UnixStream, time::timeout};

use crate::{
    blobs,
    broker::Broker,
    capacity::{CallKind, Capacity},
    catalog, decoders, follow, placements, sessions, uploads,
};

const CHUNK_BYTES: usize = blobs::CHUNK_BYTES as usize;
/// An upload up to this length takes so little memory that it need not wait for any.
const SMALL_UPLOAD_BYTES: u64 = 64 << 10;

pub async fn serve(broker: &Broker, capacity: &Capacity, socket: UnixStream) -> io::Result<()> {
    let mut server =
        Server::within(socket, capacity.memory.clone(), |reason| Error::Busy { reason });
    loop {
        let next = tokio::select! {
            biased;
            next = capacity.ordinary_threads.apply(server.next()) => next?,
            evicted = capacity.await_eviction() => {
                // The client is told why only if that needs no waiting.
                return timeout(Duration::ZERO, server.refuse(evicted)).await?;
            }
        };
        let Some(call) = next else { return Ok(()) };
        // Boxing the call's state keeps an idle connection small.
        Box::pin(admit(broker, capacity, &mut server, call)).await?;
    }
}

async fn admit(
    broker: &Broker,
    capacity: &Capacity,
    server: &mut Server<Request>,
    mut call: Call<Request>,
) -> io::Result<()> {
    let kind = CallKind::of(&call.request, call.mode);
    let permit = async {
        let permit = capacity.admit(kind)?;
        permit.threads().apply(authorize(broker, &call.request)).await.map(|()| permit)
    };
    let permit = match permit.await {
        Ok(permit) => permit,
        Err(error) => {
            drop(call);
            return server.refuse(error).await;
        }
    };
    if matches!(kind, CallKind::Waiting | CallKind::Transfer) {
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
    permit.threads().apply(broker.engine.record_expiries()).await;
    permit.threads().apply(answer(broker, server, call)).await
}

async fn authorize(broker: &Broker, request: &Request) -> Result<(), Error> {
    let runtime = match request {
        Request::PlanRuntime(it) => it.name.as_str(),
        Request::InstallRuntime(it) => it.name.as_str(),
        Request::RepairRuntime(it) => &it.runtime,
        Request::RemoveRuntime(it) => &it.runtime,
        _ => return Ok(()),
    };
    broker.installer.expect_approved(runtime).await
}

async fn answer(
    broker: &Broker,
    server: &mut Server<Request>,
    call: Call<Request>,
) -> io::Result<()> {
    use Request::*;
    let Call { request, parameters, mode, .. } = call;
    let Broker { store, engine, installer, sessions: open, authoring: author, .. } = broker;
    let config = broker.config.clone();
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
    // Each of these wraps a value in a reply that several methods share.
    let done = |()| Empty {};
    let authoring_grant = |grant| AuthoringGrantReply { grant };
    let grant = |grant| GrantReply { grant };
    let lease = |lease| LeaseReply { lease };
    let placement = |placement| PlacementReply { placement };
    let project = |project| ProjectReply { project };
    let revision = |revision| RevisionReply { revision };
    let sealed = |package| SealedPackage { package };
    let terms = |terms| TermsReply { terms };
    match request {
        Describe(_) => answer!(catalog::describe(broker)),
        ListKeys(_) => answer!(store.query(|records| Ok(records.keys().list()?))),
        GetStatus(_) => answer!(async { Ok(engine.status().await?) }),
        ListJobs(it) => answer_large!(async { Ok(Jobs { jobs: engine.jobs(*it).await? }) }),
        ListReceipts(it) => {
            let cursor = it.cursor.unwrap_or(0);
            answer_large!(store.query(move |records| results::receipts(records, cursor)))
        }

        SealPackage(it) => answer!(store.with(|store| packages::seal(store, *it)), sealed),
        GetPackage(it) => {
            answer_large!(store.query(move |records| packages::details(records, it.package)))
        }
        ExportPackage(it) => {
            let export = store.with(move |store| packages::export(store, it.package));
            answer!(export, |blob| Stored { blob })
        }
        SealOriginal(it) => answer!(author.seal_original(*it), sealed),
        ReviewPackage(it) => follow::review(broker, server, *it, mode).await,

        GetProvider(it) => server.reply(author.provider(it.probe == Some(true)).await).await,
        CreateAuthoringGrant(it) => answer!(author.create_grant(*it), authoring_grant),
        RevokeAuthoringGrant(it) => answer!(author.revoke_grant(it.grant), authoring_grant),
        Author(it) => answer!(author.author(*it, parameters)),
        GetCandidate(it) => follow::candidate(broker, server, it.candidate, mode).await,
        ListCandidates(it) => {
            answer_large!(author.list(it.before), |candidates| Candidates { candidates })
        }
        ResumeCandidate(it) => answer!(author.resume(*it)),
        StopCandidate(it) => answer!(author.stop(it.candidate)),
        DeleteCandidate(it) => answer!(author.delete(it.candidate), done),

        ListDesktopTools(_) => {
            let list = store.with(move |store| desktop::list_tools(store, &config));
            answer!(list, |tools| DesktopTools { tools })
        }
        SealDesktopPackage(it) => {
            answer!(store.with_source(|store| desktop::seal_package(store, *it)), sealed)
        }
        ImportDocument(it) => {
            let scope = it.project.clone();
            answer!(broker.change(scope, |store| desktop::import_document(store, *it)), revision)
        }

        SealSource(it) => answer!(store.with_source(|store| sources::seal(store, *it))),
        EditSource(it) => answer!(store.with_source(|store| sources::edit(store, *it))),
        SealPreview(it) => answer!(store.with_source(|store| sources::seal_preview(store, *it))),
        ComparePreview(it) => answer!(store.with_source(|store| sources::compare(store, *it))),
        Preflight(it) => {
            answer!(store.with_source(move |store| sources::preflight(store, &config, *it)))
        }
        PlanRound(it) => answer!(jobs::plan_round(engine, config, *it)),
        GetAllowance(it) => answer!(catalog::allowance(broker, it.project)),
        GetBuild(it) => {
            answer_large!(store.with(move |store| jobs::submitted_build(store, it.execution)))
        }

        ListRuntimes(_) => answer!(catalog::list_runtimes(broker)),
        GetRuntime(it) => answer_large!(catalog::get_runtime(broker, &it.runtime)),
        PlanRuntime(it) => answer!(installer.plan(Some(it.name), None)),
        InstallRuntime(it) => {
            follow::install(broker, server, InstallTask::Install(Some(it.name), None), mode).await
        }
        RepairRuntime(it) => {
            follow::install(broker, server, InstallTask::Repair(it.runtime, None), mode).await
        }
        RemoveRuntime(it) => answer!(installer.remove_for_host(&it.runtime), done),

        PutBlob(it) => answer!(store.with(|store| blobs::put(store, *it))),
        GetBlob(it) => answer_large!(store.with(|store| blobs::get(store, *it))),
        Upload(_) | Download(_) if mode != Mode::Upgrade => {
            server.refuse(Error::invalid("upgrade", "Upload and Download need it to be true")).await
        }
        Upload(it) => uploads::upload(store, &broker.uploads, server, *it).await,
        Download(it) => blobs::download(store, server, *it).await,

        Prepare(it) => {
            // The parameters are parsed again, and the call has reserved memory for only one parse.
            drop(it);
            let prepare = |parameters| jobs::prepare(engine, config.clone(), parameters);
            answer!(decoders::installing(broker, parameters, prepare), terms)
        }
        Submit(it) => {
            let submit = |(it, parameters)| jobs::submit(engine, config.clone(), it, parameters);
            answer!(decoders::installing(broker, (*it, parameters), submit))
        }
        Execute(it) => answer!(jobs::execute(engine, config, *it, parameters)),
        Follow(it) => follow::job(broker, server, it.execution, mode).await,
        GetJob(it) => {
            answer_large!(engine.follow(it.execution).next(), |it| JobReply { job: it.job })
        }
        Cancel(it) => follow::cancel(broker, server, it.execution).await,
        Checkpoint(it) => answer!(sessions::checkpoint(broker, it.execution)),

        PrepareSession(it) => {
            answer!(decoders::installing(broker, *it, |it| open.prepare(it)), terms)
        }
        OpenSession(it) => {
            answer!(open.open(*it, parameters, None), |session| SessionOpened { session })
        }
        GetSession(it) => follow::session(broker, server, it.session, mode).await,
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
            let apply = |it| placements::apply_inputs(broker, it);
            answer!(decoders::installing(broker, *it, apply), terms)
        }
        Dispose(it) => answer!(placements::dispose(broker, it.project, it.placement), done),
        GetPlacement(it) => answer!(store.query(move |records| {
            lookup::expect_placement(records, &it.project, &it.placement).map(placement)
        })),
        ListPlacements(it) => answer_large!(store.query(move |records| {
            let placements =
                transactions::placements::list(records, &it.project, it.after.as_ref())?;
            Ok(Placements { placements })
        })),
        CopyPlacement(it) => {
            answer!(store.with(|store| transactions::placements::copy(store, *it)), placement)
        }
        DeletePlacement(it) => answer!(broker.change(it.project.clone(), move |store| {
            transactions::placements::delete(store, &it.project, &it.placement).map(done)
        })),

        ImportRevision(it) => answer!(broker.change(it.project.clone(), move |store| {
            import_revision(store, *it).map(revision)
        })),
        Restore(it) => answer!(broker.change(it.project.clone(), move |store| {
            revisions::restore(store, &it).map(revision)
        })),
        GetRevision(it) => answer_large!(store.with(move |store| {
            revisions::files(store, &it.project, &it.placement, it.revision)
        })),
        ListRevisions(it) => answer_large!(store.query(move |records| {
            let revisions = revisions::list(records, &it.project, &it.placement, it.before)?;
            Ok(Revisions { revisions })
        })),
        DeleteRevision(it) => answer!(store.with(move |store| {
            revisions::delete(store, &it.project, &it.placement, it.revision).map(done)
        })),

        PutProject(it) => answer!(engine.put_project(*it), project),
        GetProject(it) => {
            answer!(store.query(move |records| {
                lookup::expect_project(records, &it.project).map(project)
            }))
        }
        ListProjects(it) => answer_large!(store.query(move |records| {
            Ok(Projects { projects: projects::list(records, it.after.as_ref())? })
        })),
        DeleteProject(it) => answer!(broker.change(it.project.clone(), move |store| {
            projects::delete(store, &it.project).map(done)
        })),
        Events(it) => follow::events(broker, server, *it, mode).await,

        GetAsset(it) => answer!(store.query(move |records| {
            Ok(AssetReply { asset: lookup::expect_asset(records, &it.project, it.asset)? })
        })),
        ListAssets(it) => answer_large!(store.query(move |records| {
            Ok(Assets { assets: projects::assets(records, &it.project, it.after)? })
        })),
        DeleteAsset(it) => answer!(placements::delete_asset(broker, *it), done),
        DeleteResult(it) => {
            answer!(store.with(move |store| results::delete(store, it.execution)), done)
        }

        CreateGrant(it) => answer!(engine.create_grant(*it), grant),
        GetGrant(it) => {
            answer!(store.query(move |records| lookup::expect_grant(records, it.grant)), grant)
        }
        RevokeGrant(it) => answer!(engine.revoke_grant(it.grant), |stopped| Revoked { stopped }),
    }
}
