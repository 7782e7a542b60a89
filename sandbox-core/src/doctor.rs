//! What this host can do, and the fix for what it cannot.

use crate::backend::{Backend, Limit, MicroVm, Namespace, namespace};
use crate::error::{Error, Result};
use crate::helper::{Helper, scratch_parent};
use crate::store::{Store, check_xattrs};
use crate::{AppliedLimit, AppliedLimits, Builder, Enforcement, Sandbox, background, kernel};

/// One finding of [`doctor`].
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What was checked.
    pub name: String,
    /// Whether it works.
    pub ok: bool,
    /// What was found.
    pub detail: String,
    /// What would make it work.
    pub fix: Option<String>,
}

/// Checks this host, as this user, by trying things rather than by reading settings.
pub async fn doctor() -> Vec<Check> {
    let mut checks = vec![Check::new("host kernel", namespace::check_kernel())];
    let store = Store::open();
    let scratch = store.as_ref().ok().map(describe_scratch);
    checks.push(Check::new("state directory", store.and_then(describe_store)));
    checks.extend(scratch.map(|scratch| Check::new("scratch space", scratch)));

    let container = try_container(Sandbox::builder("host")).await;
    let defaults = container.as_ref().ok().copied();
    let finding = container.map(|_| "a container starts and runs a command".into());
    checks.push(Check::new("namespace backend", finding));
    if let Some(defaults) = defaults {
        checks.push(Check::new("namespace users", background::run(count_users()).await));
        checks.push(Check::new("namespace sockets", namespace::sockets::describe()));
        for limit in Limit::ALL {
            let finding = describe_limit(limit, defaults.get(limit)).await;
            checks.push(Check::new(format!("namespace {}", limit.name()), finding));
        }
    }

    let kvm = Check::new("kvm", MicroVm::check_kvm().map(|()| "it can run the guest".into()));
    let usable = kvm.ok;
    checks.push(kvm);
    if usable {
        checks.push(Check::new("microvm jail", background::run(MicroVm::describe_jail()).await));
    }
    checks.push(Check::new("guest kernel", kernel::find().map(|path| path.display().to_string())));
    checks
}

impl Check {
    fn new(name: impl Into<String>, result: Result<String>) -> Self {
        let (ok, detail, fix) = match result {
            Ok(detail) => (true, detail, None),
            Err(Error::Unavailable { cause, fix, .. }) => (false, cause, Some(fix)),
            Err(error) => (false, error.to_string(), None),
        };
        Self { name: name.into(), ok, detail, fix }
    }
}

async fn try_container(builder: Builder) -> Result<AppliedLimits> {
    let sandbox = builder.backend(Namespace).pool(0).create().await?;
    sandbox.shell(":").await?;
    Ok(sandbox.limits())
}

/// It is an error if another host could make the limit hard, and this one cannot.
async fn describe_limit(limit: Limit, default: AppliedLimit) -> Result<String> {
    let value = default.value.unwrap_or_default();
    if default.enforcement != Enforcement::Hard && Namespace.capabilities().limits.contains(&limit)
    {
        try_container(Sandbox::builder("host").limit(limit, value)).await?;
    }
    let finding = format!("{}; the default is {value}", default.enforcement.name());
    if default.enforcement == Enforcement::Hard && matches!(limit, Limit::Cpus | Limit::Memory) {
        let most = namespace::MAX_WITH_CGROUPS;
        return Ok(format!("{finding}, and is left to the watchdog past {most} containers"));
    }
    Ok(finding)
}

fn describe_store(store: Store) -> Result<String> {
    check_xattrs(store.root()).map(|()| store.root().display().to_string())
}

fn describe_scratch(store: &Store) -> Result<String> {
    let scratch = scratch_parent()?;
    let moved = ", since the state directory is on overlayfs or a network filesystem. \
                 SANDFORK_HOME can name a better place";
    Ok(format!(
        "{}{}",
        scratch.display(),
        if scratch.starts_with(store.root()) { "" } else { moved }
    ))
}

async fn count_users() -> Result<String> {
    match Helper::get()
        .await?
        .rights()
        .map_or(0, |rights| rights.ids.uid.count.min(rights.ids.gid.count))
    {
        count @ 2.. => Ok(format!("a sandbox has {count} users and groups")),
        _ => Err(Error::Unavailable {
            what: "keeping users apart".into(),
            cause: "a sandbox's users are emulated: owners are recorded but keep nobody out, and \
                    stat is slower"
                .into(),
            fix:
                "install newuidmap (Debian's uidmap) and give this user a range in /etc/subuid and \
                  /etc/subgid"
                    .into(),
        }),
    }
}
