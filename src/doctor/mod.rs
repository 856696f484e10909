//! `kindlb doctor`: walks a packet's path, and stops at the first hop that fails.

mod balancer;
mod diagnosis;
mod machine;
mod proxied;
mod service;

pub use self::diagnosis::{Check, Diagnosis, Finding, Status};

use hyper::Uri;

use self::balancer::Installed;
use self::service::ServiceWalk;
use crate::control::Peer;
use crate::daemon::{Survey, options_in_force};
use crate::engine::Engine;

use crate::model::text::join;
use crate::model::{
    Access, BalancerReport, ClusterFilter, NetworkReport, ObjectName, Owner, OwnerKind,
    ProxiedReport, Report, Service,
};
use crate::plan::Options;
use crate::plan::access::choice::given_access;

/// All that the hops look at.
struct Context {
    survey: Survey,
    options: Options,
    /// The daemon's report, if one runs.
    report: Option<Report>,
    /// Why the daemon cannot be asked, if one seems to be there.
    silence: Option<anyhow::Error>,
    /// The clusters that the daemon serves.
    served: ClusterFilter,
}

impl Context {
    async fn gather(given: Options) -> anyhow::Result<Self> {
        let engine = Engine::discover().await?;
        let (daemon, mut silence) = match Peer::find(Some(&engine.info.address)).await {
            Ok(daemon) => (daemon, None),
            Err(error) => (None, Some(error)),
        };
        let unfiltered = Options { clusters: ClusterFilter::default(), ..given.clone() };
        let served = options_in_force(unfiltered, daemon.as_ref()).clusters;
        let options = options_in_force(given, daemon.as_ref());
        let report = match daemon {
            Some(daemon) => daemon.report().await.map_err(|error| silence = Some(error)).ok(),
            None => None,
        };
        Ok(Self { survey: Survey::take(engine, &options).await?, options, report, silence, served })
    }

    fn reported(&self, network: &str) -> Option<&NetworkReport> {
        self.report.as_ref()?.networks.iter().find(|known| known.name == network)
    }

    fn report_on(&self, owner: &Owner) -> Option<&BalancerReport> {
        match owner.kind {
            OwnerKind::Gateway | OwnerKind::Ingress => Some(&self.proxied_report(owner)?.balancer),
            _ => self.report.as_ref()?.services.iter().find(|it| is_about(it, owner)),
        }
    }

    fn proxied_report(&self, owner: &Owner) -> Option<&ProxiedReport> {
        let report = self.report.as_ref()?;
        let reports =
            if owner.kind == OwnerKind::Ingress { &report.ingresses } else { &report.gateways };
        reports.iter().find(|it| is_about(&it.balancer, owner))
    }

    /// Returns the access that the daemon has, or that one would have without a probe.
    fn access(&self, network: &str) -> Option<Access> {
        let given = || Some(given_access(&self.options, &self.survey.engine.info)?.0);
        self.reported(network).and_then(|network| network.access).or_else(given)
    }
}

fn is_about(report: &BalancerReport, Owner { cluster, object, .. }: &Owner) -> bool {
    *report.cluster == **cluster
        && *report.namespace == *object.namespace
        && *report.name == *object.name
}

/// What `doctor` is asked about.
#[derive(Clone, Debug)]
pub enum Subject {
    /// This is a Service, an Ingress, or both.
    Named(ObjectName),
    Url(Uri),
}

pub async fn examine(options: Options, wanted: Option<Subject>) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    walk(&mut diagnosis, options, wanted).await;
    diagnosis.ok = diagnosis.checks.iter().all(|check| check.finding.status != Status::Failed);
    diagnosis
}

async fn walk(diagnosis: &mut Diagnosis, options: Options, wanted: Option<Subject>) -> Option<()> {
    let context = match Context::gather(options).await {
        Ok(context) => context,
        Err(error) => return diagnosis.note("engine", "", Finding::of_error(&error)),
    };
    walk_machine(diagnosis, &context).await?;
    let services = find_services(diagnosis, &context, wanted.as_ref())?;
    if let Some(Subject::Url(url)) = &wanted {
        return proxied::walk_url(diagnosis, &context, url).await;
    }
    let installed = Installed::read(&context).await;
    for (owner, service) in &services {
        ServiceWalk { context: &context, owner, service }.run(diagnosis, &installed).await;
    }
    let name = if let Some(Subject::Named(name)) = &wanted { Some(name) } else { None };
    let is_wanted = |owner: &Owner| {
        name.is_none_or(|it| owner.kind == OwnerKind::Ingress && owner.object == *it)
    };
    for walk in proxied::all(&context).iter().filter(|walk| is_wanted(&walk.owner)) {
        walk.run(diagnosis, &installed, None).await;
    }
    proxied::note_unserved(diagnosis, &context, name);
    Some(())
}

async fn walk_machine(diagnosis: &mut Diagnosis, context: &Context) -> Option<()> {
    let survey = &context.survey;
    let engine = &survey.engine.info;
    diagnosis.note(
        "engine",
        "",
        Finding::ok(format!("{} at {}", engine.product, engine.address)),
    )?;
    if let Some(finding) = machine::daemon(context).await {
        diagnosis.note("daemon", "", finding)?;
    }
    diagnosis.note("privileges", "", machine::privileges(context).await)?;
    diagnosis.note("kernel", "", machine::kernel(context).await)?;
    for (name, view) in &survey.networks {
        let network = &survey.inventory.networks[name];
        diagnosis.note("forwarding", name, machine::forwarding(context, network, view))?;
        diagnosis.note("routes", name, machine::routes(context, network, view))?;
        if let Some(error) = context.reported(name).and_then(|network| network.error.as_ref()) {
            diagnosis.note(
                "rules",
                name,
                Finding::failed("kindlb cannot serve this network", error),
            )?;
        }
    }
    diagnosis.note("provider", "", machine::provider(context).await)
}

/// Checks each API server, and returns the Service that is wanted, or else all that are served.
fn find_services(
    diagnosis: &mut Diagnosis,
    context: &Context,
    wanted: Option<&Subject>,
) -> Option<Vec<(Owner, Service)>> {
    let readers = &context.survey.readers;
    if let Some(mismatch) = context.options.clusters.mismatch(&context.survey.inventory) {
        diagnosis.note("api-server", "", Finding::failed(mismatch.what, mismatch.help))?;
    }
    if readers.is_empty() {
        let none = Finding::failed(
            "there is no kind cluster on this engine",
            "create one with `kind create cluster`",
        );
        diagnosis.note("api-server", "", none)?;
    }
    let mut services = Vec::new();
    let mut is_an_ingress = false;
    for (cluster, reader) in readers {
        if !context.served.0.is_empty() && !context.served.0.contains(cluster) {
            let detail = format!("it is not served: {}", context.served.why_not(cluster));
            let help = format!("stop kindlb, and start it with `--cluster {cluster}` too");
            diagnosis.note("daemon", cluster, Finding::failed(detail, help));
            continue;
        }
        let fault = reader.state().fault;
        let cache = reader.store.lock();
        let Some(objects) = cache.objects() else {
            let help = format!(
                "start its nodes with `docker start` or `docker unpause`, or delete it with `kind delete cluster --name {cluster}`"
            );
            let fault = fault.as_deref().unwrap_or("it does not answer");
            diagnosis.note("api-server", cluster, Finding::failed(fault, help));
            continue;
        };
        diagnosis.note("api-server", cluster, Finding::ok("it answers"));
        let has_ingress =
            matches!(wanted, Some(Subject::Named(name)) if objects.ingress.get(name).is_some());
        is_an_ingress |= has_ingress;
        // An Ingress is often named after its backend, which is then no load balancer and not what is meant.
        for (name, service) in
            objects.services.iter().filter(|(_, it)| it.is_load_balancer || !has_ingress)
        {
            let is_it = |wanted: &Subject| matches!(wanted, Subject::Named(it) if it == name);
            if wanted.map_or(context.options.settings.serves(service), is_it) {
                services.push((Owner::service(cluster, name), service.clone()));
            }
        }
    }
    match wanted {
        Some(Subject::Named(name)) if services.is_empty() && !is_an_ingress => {
            let listings = readers.keys().map(|cluster| {
                format!("`kubectl --context kind-{cluster} get services --all-namespaces`")
            });
            let help = format!("name it as NAMESPACE/NAME; see {}", join(listings, " or "));
            diagnosis.note(
                "service",
                &name.to_string(),
                Finding::failed(why_missing(context), help),
            )?;
        }
        None if services.is_empty() => {
            diagnosis.note(
                "service",
                "",
                Finding::skipped("there is no LoadBalancer Service yet"),
            )?;
        }
        _ => {}
    }
    Some(services)
}

fn why_missing(context: &Context) -> String {
    let ignored = &context.survey.inventory.ignored;
    match ignored.first() {
        None => "no cluster has this Service".to_owned(),
        Some(first) => format!(
            "no served cluster has this Service, and {} went unread: {}",
            join(ignored, ", "),
            context.options.clusters.why_not(first)
        ),
    }
}
