//! The inputs of all checks: a survey of the engine and the clusters, and the daemon's report.

use crate::control::Peer;
use crate::daemon::{Survey, options_in_force};
use crate::engine::Engine;
use crate::model::{Access, BalancerReport, NetworkReport, Owner, ProxiedReport, Report};
use crate::plan::Options;
use crate::plan::access::choice::given_access;

pub(super) struct Context {
    pub survey: Survey,
    pub options: Options,
    /// The daemon's report, if one runs.
    pub report: Option<Report>,
    /// Why the daemon cannot be asked, if one seems to be there.
    pub daemon_error: Option<anyhow::Error>,
}

impl Context {
    pub async fn gather(given: Options) -> anyhow::Result<Self> {
        let engine = Engine::discover().await?;
        let (daemon, mut daemon_error) = match Peer::find(Some(&engine.info.address)).await {
            Ok(daemon) => (daemon, None),
            Err(error) => (None, Some(error)),
        };
        let options = options_in_force(given, daemon.as_ref());
        let report = match daemon {
            Some(daemon) => daemon.report().await.map_err(|error| daemon_error = Some(error)).ok(),
            None => None,
        };
        Ok(Self { survey: Survey::take(engine, &options).await?, options, report, daemon_error })
    }

    pub fn reported(&self, network: &str) -> Option<&NetworkReport> {
        self.report.as_ref()?.networks.iter().find(|known| known.name == network)
    }

    pub fn report_on(&self, owner: &Owner) -> Option<&BalancerReport> {
        self.report.as_ref()?.balancer(owner)
    }

    pub fn proxied_report(&self, owner: &Owner) -> Option<&ProxiedReport> {
        self.report.as_ref()?.proxied(owner)
    }

    /// Returns the access that the daemon has, or that one would have without a probe.
    pub fn access(&self, network: &str) -> Option<Access> {
        let given = || Some(given_access(&self.options, &self.survey.engine.info)?.0);
        self.reported(network).and_then(|network| network.access).or_else(given)
    }
}
