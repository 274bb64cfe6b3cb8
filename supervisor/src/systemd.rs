//! The D-Bus calls that the supervisor makes to systemd. The number of slots bounds how many are in
//! flight. In this file, a job is systemd's term for a pending start or stop of a unit.

use std::time::Duration;

use futures_util::StreamExt;
use stillmade_policy::unit::{self, Properties};
use tokio::sync::broadcast;
use zbus::{
    proxy::CacheProperties,
    zvariant::{OwnedObjectPath, Value},
};

use crate::error::{Context, Result};

const JOB_TIMEOUT: Duration = Duration::from_secs(60);

type DbusProperties<'a> = Vec<(&'static str, Value<'a>)>;
/// A row of `ListJobs`: the ID, unit, type and state, and the object paths of the job and its unit.
type Job = (u32, String, String, String, OwnedObjectPath, OwnedObjectPath);

#[zbus::proxy(
    interface = "org.freedesktop.systemd1.Manager",
    default_service = "org.freedesktop.systemd1",
    default_path = "/org/freedesktop/systemd1"
)]
trait Systemd {
    fn start_transient_unit(
        &self,
        name: &str,
        mode: &str,
        properties: DbusProperties<'_>,
        auxiliary: Vec<(&str, DbusProperties<'_>)>,
    ) -> zbus::Result<OwnedObjectPath>;

    fn start_unit(&self, name: &str, mode: &str) -> zbus::Result<OwnedObjectPath>;

    fn stop_unit(&self, name: &str, mode: &str) -> zbus::Result<OwnedObjectPath>;

    fn set_unit_properties(
        &self,
        name: &str,
        runtime: bool,
        values: DbusProperties<'_>,
    ) -> zbus::Result<()>;

    fn get_unit(&self, name: &str) -> zbus::Result<OwnedObjectPath>;

    fn list_jobs(&self) -> zbus::Result<Vec<Job>>;

    #[zbus(signal)]
    fn job_removed(&self, id: u32, job: OwnedObjectPath, unit: &str, result: &str);
}

pub struct Manager {
    proxy: SystemdProxy<'static>,
    /// Announces each systemd job that finishes, with its result.
    jobs: broadcast::Sender<(OwnedObjectPath, String)>,
}

impl Manager {
    /// Connects to systemd. The returned future completes when the bus connection closes.
    pub async fn connect() -> Result<(Self, impl Future<Output = ()>)> {
        let connect = async {
            let bus =
                zbus::connection::Builder::system()?.method_timeout(JOB_TIMEOUT).build().await?;
            let proxy =
                SystemdProxy::builder(&bus).cache_properties(CacheProperties::No).build().await?;
            // systemd sends this signal to the client that queued the job, so `Subscribe` is not
            // needed.
            zbus::Result::Ok((proxy.receive_job_removed().await?, proxy))
        };
        let (mut signals, proxy) = connect.await.context("reach systemd")?;
        let jobs = broadcast::Sender::new(1024);
        let finished = jobs.clone();
        // Read the signals even when nobody waits for one, because a full signal queue also blocks
        // replies.
        let relay = tokio::spawn(async move {
            while let Some(signal) = signals.next().await {
                if let Ok(arguments) = signal.args() {
                    let _ = finished.send((arguments.job, arguments.result.into()));
                }
            }
        });
        Ok((Self { proxy, jobs }, async { drop(relay.await) }))
    }

    /// Starts a service. A new slice is created in the same call, so that it never exists without
    /// its limits.
    pub async fn start_service(
        &self,
        name: &str,
        service: Properties,
        new_slice: Option<(&str, Properties)>,
    ) -> Result<()> {
        let slice = Vec::from_iter(new_slice.map(|(name, slice)| (name, to_dbus(slice))));
        let call = self.proxy.start_transient_unit(name, "fail", to_dbus(service), slice);
        self.finish(call).await.context(format!("start {name}"))
    }

    /// Starts a transient unit. A stopped unit stays defined while another unit refers to it, and
    /// is then started by name instead.
    pub async fn start(&self, name: &str, properties: Properties) -> Result<()> {
        let call = self.proxy.start_transient_unit(name, "fail", to_dbus(properties), Vec::new());
        let started = match self.finish(call).await {
            Err(zbus::Error::MethodError(error, ..)) if error.ends_with(".UnitExists") => {
                self.finish(self.proxy.start_unit(name, "fail")).await
            }
            other => other,
        };
        started.context(format!("start {name}"))
    }

    /// Stops a unit, or cancels its pending start. A unit that does not exist counts as stopped.
    pub async fn stop(&self, name: &str) -> Result<()> {
        self.stop_in_mode(name, "replace").await
    }

    /// Stops a unit without waiting for the units that are ordered to stop before it.
    pub async fn stop_ignoring_order(&self, name: &str) -> Result<()> {
        self.stop_in_mode(name, "ignore-dependencies").await
    }

    async fn stop_in_mode(&self, name: &str, mode: &str) -> Result<()> {
        match self.finish(self.proxy.stop_unit(name, mode)).await {
            Err(zbus::Error::MethodError(error, ..)) if error.ends_with(".NoSuchUnit") => Ok(()),
            other => other.context(format!("stop {name}")),
        }
    }

    /// A service that systemd does not know has ended, because systemd forgets a run's service at
    /// once.
    pub async fn has_ended(&self, service: &str) -> bool {
        let found = self.proxy.get_unit(service).await;
        matches!(found, Err(zbus::Error::MethodError(error, ..)) if error.ends_with(".NoSuchUnit"))
    }

    /// Whether systemd is about to stop or restart the supervisor. A running unit has a queued job
    /// for no other reason.
    pub async fn is_stopping_us(&self) -> bool {
        let jobs = self.proxy.list_jobs().await.unwrap_or_default();
        jobs.iter().any(|(_, unit, ..)| unit == unit::SUPERVISOR)
    }

    pub async fn set_properties(&self, name: &str, properties: Properties) -> Result<()> {
        let call = self.proxy.set_unit_properties(name, true, to_dbus(properties));
        call.await.context(format!("configure {name}"))
    }

    async fn finish(
        &self,
        call: impl Future<Output = zbus::Result<OwnedObjectPath>>,
    ) -> zbus::Result<()> {
        let mut jobs = self.jobs.subscribe();
        let ours = call.await?;
        let result = async {
            loop {
                match jobs.recv().await {
                    Ok((job, result)) if job == ours => return result,
                    Ok(_) => {}
                    Err(error) => return error.to_string(),
                }
            }
        };
        match tokio::time::timeout(JOB_TIMEOUT, result).await.as_deref().unwrap_or("timeout") {
            "done" => Ok(()),
            other => {
                Err(zbus::Error::Failure(format!("systemd reports {other:?}; see its journal")))
            }
        }
    }
}

fn to_dbus<'a>(properties: Properties) -> DbusProperties<'a> {
    let convert = |value| match value {
        unit::Value::Bool(value) => value.into(),
        unit::Value::I32(value) => value.into(),
        unit::Value::U32(value) => value.into(),
        unit::Value::U64(value) => value.into(),
        unit::Value::Text(value) => value.into(),
        unit::Value::Texts(values) => values.into(),
        unit::Value::Command(path) => vec![(path, vec![path], false)].into(),
        unit::Value::Binds(binds) => {
            Vec::from_iter(binds.into_iter().map(|(from, to)| (from, to, false, 0_u64))).into()
        }
        unit::Value::Signal(signal) => (Vec::<i32>::new(), vec![signal]).into(),
    };
    properties.into_iter().map(|(name, value)| (name, convert(value))).collect()
}
