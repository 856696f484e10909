//! The command line.

mod fault;
mod values;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};

pub use self::fault::FaultFlags;
pub use self::values::Format;
use self::values::{
    OrAuto, absolute_source, annotation_key, domain, duration, or_auto, socket_address, subject,
    whole_key,
};
use super::scope::{KubectlFlags, NAME_HELP, ScopeFlags, cluster_name};
use crate::doctor::Subject;
use crate::model::gateway::{Channel, GatewaySettings};
use crate::model::{Access, ClusterFilter, ForwarderKind, NamePattern, StatusRange};
use crate::plan::address::Range;
use crate::plan::ingress::IngressSettings;
use crate::plan::names::NameSettings;
use crate::plan::service::Mode;
use crate::plan::{Classes, Options, Settings};

fn example() -> String {
    let start =
        if cfg!(windows) { "kindlb start    # as Administrator" } else { "sudo kindlb start" };
    format!(
        "\
Example:
  {start}
  kind create cluster
  kubectl create deployment web --image=nginx
  kubectl expose deployment web --type=LoadBalancer --port=80
  curl \"$(kindlb url web)\""
    )
}

/// Gives every LoadBalancer Service, Gateway and Ingress in every kind cluster an address that answers.
#[derive(Debug, Parser)]
#[command(name = "kindlb", version, max_term_width = 80, before_help = example())]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub run: RunFlags,
    #[command(flatten)]
    pub log: LogFlags,
    /// The names of the flags that were typed or set by a variable, even if to their default.
    #[arg(skip)]
    pub given: Vec<String>,
    /// The names of the flags on the command line.
    #[arg(skip)]
    pub typed: Vec<String>,
    /// The names of the flags that `restart` is to drop.
    #[arg(skip)]
    pub turned_off: Vec<String>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Serve in the foreground (the default)
    Run(RunFlags),
    /// Serve in the background, or add --cluster to the running kindlb
    Start(RunFlags),
    /// Stop kindlb and clean up, or release only --cluster
    Stop {
        /// Release only this cluster, and stop only if it was the last; may be repeated
        // No environment variable: a plain `stop` must still stop the daemon when KINDLB_CLUSTER is set.
        #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = cluster_name)]
        cluster: Vec<String>,
    },
    /// Restart with changed flags, keeping the others and the addresses
    Restart(RunFlags),
    /// Serve now and after each boot, as a service with these flags
    Enable(RunFlags),
    /// Stop that service, and remove it
    Disable,
    /// What `enable` has the service manager run
    #[command(name = crate::autostart::COMMAND, hide = true)]
    Autostart(RunFlags),
    /// Show what is wrong, and each object's URL and state
    Status(StatusFlags),
    /// Wait until NAME answers, then print its URL or ADDRESS:PORT
    Url(UrlFlags),
    /// Wait until the NAMEs, or all objects of the cluster, answer
    Wait(WaitFlags),
    /// Show live rates, errors and times, for each object or pod
    Top(TopFlags),
    /// Print each request to a Gateway or an Ingress, and its pod
    Tap(TapFlags),
    /// Add delay, loss or errors to an object's traffic for a while
    Fault(FaultFlags),
    /// Print the log of the kindlb that runs, or ran, in the background
    Logs {
        /// Go on printing as the log grows
        #[arg(short, long)]
        follow: bool,
    },
    /// Say what is wrong with the apps or with a URL, and what to do
    Doctor(DoctorFlags),
    /// Print the present clusters' rules, as text that nft -f accepts
    Rules(RunFlags),
    /// Build tunnels only, for Services that another kindlb serves
    Connect {
        /// The kubeconfig to use [default: $KUBECONFIG, else ~/.kube/config]
        #[arg(long, value_name = "FILE")]
        kubeconfig: Option<PathBuf>,
        /// The context to use; repeat it for several clusters [default: the current one]
        #[arg(long, value_name = "NAME")]
        context: Vec<String>,
        #[command(flatten)]
        names: NameFlags,
    },
    /// Have this machine and its browsers trust kindlb's authority
    Trust,
    /// Take that authority out of their stores
    Untrust,
    /// Print the certificate of that authority
    Ca {
        /// Replace the authority if it cannot sign for this domain; may be repeated
        // No environment variable: an authority is widened only on request.
        #[arg(long, value_name = "DOMAIN", value_delimiter = ',', value_parser = domain)]
        domain: Vec<String>,
    },
    /// Remove all that kindlb made but its authority, also after a crash
    Cleanup,
    /// Print the version
    Version,
    /// Print a completion script for a shell
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Manual,
    /// List the images that kindlb pulls: there are none
    ListImages,
}

#[derive(Debug, Args)]
// A job that has KINDLB_CLUSTER set still sees what the other jobs have.
#[command(mut_arg("cluster", |flag| flag.env(None)))]
pub struct StatusFlags {
    #[arg(help = NAME_HELP)]
    pub name: Option<NamePattern>,
    #[command(flatten)]
    pub scope: ScopeFlags,
    /// Show it again whenever it changes
    #[arg(short, long)]
    pub watch: bool,
    /// The format of the result
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t, ignore_case = true)]
    pub output: StatusFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum StatusFormat {
    #[default]
    Text,
    Wide,
    Json,
}

#[derive(Debug, Args)]
pub struct WaitFlags {
    #[arg(value_name = "NAME", help = NAME_HELP)]
    pub names: Vec<NamePattern>,
    #[command(flatten)]
    pub scope: ScopeFlags,
    /// Wait for ready, and do not settle for degraded
    #[arg(long)]
    pub strict: bool,
    /// How long to wait, such as 90s or 5m
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    pub timeout: Duration,
}

#[derive(Debug, Args)]
pub struct TopFlags {
    #[arg(help = NAME_HELP)]
    pub name: Option<NamePattern>,
    #[command(flatten)]
    pub scope: ScopeFlags,
}

#[derive(Debug, Args)]
pub struct TapFlags {
    #[arg(help = NAME_HELP)]
    pub name: Option<NamePattern>,
    #[command(flatten)]
    pub scope: ScopeFlags,
    /// Only this status, such as 404 or 5xx; may be repeated
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    pub status: Vec<StatusRange>,
    /// Print the headers too, with credentials masked
    #[arg(long)]
    pub headers: bool,
    /// The format of each request
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t, ignore_case = true)]
    pub output: Format,
}

#[derive(Debug, Args)]
pub struct UrlFlags {
    #[arg(help = NAME_HELP)]
    pub name: NamePattern,
    #[command(flatten)]
    pub scope: ScopeFlags,
    /// The port to print [default: the first that is known to speak HTTP, else the first]
    #[arg(long)]
    pub port: Option<u16>,
    /// How long to wait, such as 90s or 5m
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    pub timeout: Duration,
}

#[derive(Debug, Args)]
#[command(after_help = "While no kindlb runs, it also takes the flags of `kindlb run`.")]
#[command(mut_arg("cluster", |flag| flag.help("Only this kind cluster; may be repeated")))]
pub struct DoctorFlags {
    /// A name, KIND/NAME such as httproute/shop, a host, or a URL to request
    #[arg(value_name = "NAME|URL", value_parser = subject)]
    pub subject: Option<Subject>,
    /// Show each hop, and not only what is wrong
    #[arg(long)]
    pub all: bool,
    /// The format of the result
    #[arg(short, long, value_enum, default_value_t)]
    pub output: Format,
    #[command(flatten)]
    pub kubectl: KubectlFlags,
    #[command(flatten)]
    pub serving: RunFlags,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Serving")]
pub struct RunFlags {
    /// Where traffic is forwarded
    #[arg(
        long,
        env = "KINDLB_FORWARDER",
        value_name = "auto|host|container",
        default_value = "auto",
        ignore_case = true
    )]
    #[arg(value_parser = or_auto::<ForwarderKind>("This machine if kindlb has root and the engine runs on it, else a container"))]
    forwarder: OrAuto<ForwarderKind>,
    /// How programs on this machine reach an address
    #[arg(
        long,
        env = "KINDLB_ACCESS",
        value_name = "auto|direct|tunnel|portmap",
        default_value = "auto",
        ignore_case = true
    )]
    #[arg(value_parser = or_auto::<Access>("Direct where that works, else a tunnel"))]
    access: OrAuto<Access>,
    /// Serve only this cluster; may be repeated
    #[arg(long, env = "KINDLB_CLUSTER", value_name = "NAME", value_delimiter = ',')]
    cluster: Vec<String>,
    /// Give out these addresses, not the top of the subnet; may be repeated
    #[arg(long, env = "KINDLB_POOL", value_name = "CIDR|FIRST-LAST", value_delimiter = ',')]
    pool: Vec<Range>,
    /// How packets reach the pods
    ///
    /// The annotation kindlb.dev/mode overrides it
    #[arg(long, env = "KINDLB_MODE", value_name = "nodeport|passthrough|pod")]
    #[arg(value_enum, default_value_t, ignore_case = true)]
    mode: Mode,
    /// Serve only this loadBalancerClass; may be repeated
    ///
    /// The class default is all that is served without the flag
    #[arg(long, env = "KINDLB_CLASS", value_name = "NAME", value_delimiter = ',')]
    class: Vec<String>,
    /// A local image for the forwarder container [default: the nodes' image]
    ///
    /// It needs bash, coreutils, grep, sed, nft, ip and conntrack
    #[arg(long, env = "KINDLB_FORWARDER_IMAGE", value_name = "IMAGE")]
    forwarder_image: Option<String>,
    /// Where kindlb.dev/host-ports listen
    #[arg(long, env = "KINDLB_LISTEN_ADDRESS", value_name = "ADDRESS", default_value_t = Ipv4Addr::LOCALHOST.into())]
    listen_address: IpAddr,
    /// Leave the load balancers working on exit, for the next start to adopt
    #[arg(long, env = "KINDLB_KEEP_ON_EXIT", value_parser = BoolishValueParser::new(), action = ArgAction::SetTrue)]
    keep_on_exit: bool,
    /// Serve /metrics, /healthz and /readyz here
    ///
    /// :PORT means every IPv4 address
    #[arg(long, env = "KINDLB_METRICS_ADDRESS", value_name = "ADDRESS:PORT", value_parser = socket_address)]
    metrics_address: Option<SocketAddr>,
    /// Publish every Service port on a port of 127.0.0.1 as well
    #[arg(long, env = "KINDLB_ENABLE_LB_PORT_MAPPING", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    enable_lb_port_mapping: bool,
    /// Whether to serve Gateway API, and to install its CRDs
    #[arg(
        long,
        env = "KINDLB_GATEWAY_CHANNEL",
        value_name = "auto|standard|experimental|disabled"
    )]
    #[arg(value_enum, default_value_t, ignore_case = true)]
    gateway_channel: Channel,
    /// Where to get those CRDs [default: download them]
    ///
    /// It is a bundle, or a copy of upstream's folder config/crd
    #[arg(long, env = "KINDLB_GATEWAY_CRDS", value_name = "PATH|URL")]
    gateway_crds: Option<String>,
    /// Serve Ingresses without a class always, or never
    ///
    /// By default they are served unless another controller may want them
    #[arg(long, env = "KINDLB_ENABLE_DEFAULT_INGRESS", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    enable_default_ingress: Option<bool>,
    /// Also serve Ingresses of this class, such as traefik; may be repeated
    #[arg(long, env = "KINDLB_INGRESS_CLASS", value_name = "NAME", value_delimiter = ',')]
    ingress_class: Vec<String>,
    /// Serve Ingresses as if they lacked this annotation; may be repeated
    ///
    /// That opens what the annotation guards. A key without a prefix is one of ingress-nginx's
    #[arg(long, env = "KINDLB_IGNORE_ANNOTATION", value_name = "KEY", value_delimiter = ',', value_parser = annotation_key)]
    ignore_annotation: Vec<String>,
    #[command(flatten)]
    names: NameFlags,
}

#[derive(Clone, Debug, Args)]
pub struct NameFlags {
    /// Keep names such as web.default.kind.test in this machine's hosts file
    #[arg(long, env = "KINDLB_NAMES", value_parser = BoolishValueParser::new(), action = ArgAction::SetTrue)]
    names: bool,
    /// As --names, and answer them and their wildcards in DNS, also for pods
    #[arg(long, env = "KINDLB_DNS", value_parser = BoolishValueParser::new(), action = ArgAction::SetTrue)]
    dns: bool,
    /// Allow names in this domain as well as in .test; may be repeated
    #[arg(long, env = "KINDLB_DOMAIN", value_name = "DOMAIN", value_delimiter = ',', value_parser = domain)]
    domain: Vec<String>,
}

impl NameFlags {
    /// The error is a usage error.
    pub fn settings(&self) -> Result<Option<NameSettings>, String> {
        if !self.names && !self.dns && !self.domain.is_empty() {
            return Err("--domain needs --names, which writes the hosts file, or --dns".to_owned());
        }
        Ok(self.unchecked_settings())
    }

    fn unchecked_settings(&self) -> Option<NameSettings> {
        (self.names || self.dns || !self.domain.is_empty())
            .then(|| NameSettings { domains: self.domain.clone(), dns: self.dns })
    }
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Logging")]
pub struct LogFlags {
    /// The format of the log on standard error
    #[arg(long, env = "KINDLB_LOG_FORMAT", value_name = "text|json", global = true)]
    #[arg(value_enum, default_value_t, ignore_case = true)]
    pub log_format: Format,
    /// 0: warnings; 2: what happens; 3: why; 5: libraries too
    #[arg(short, long, alias = "v", env = "KINDLB_VERBOSITY", global = true)]
    #[arg(value_name = "N", default_value_t = 2)]
    pub verbosity: u8,
    /// Copy the log to kindlb-dump.log in --logs-dir
    #[arg(long, env = "KINDLB_ENABLE_LOG_DUMPING", global = true, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    pub enable_log_dumping: bool,
    /// Where --enable-log-dumping writes [default: kindlb's state folder]
    #[arg(long, env = "KINDLB_LOGS_DIR", global = true, value_name = "FOLDER")]
    pub logs_dir: Option<PathBuf>,
}

impl RunFlags {
    pub fn clusters(&self) -> Vec<String> {
        self.cluster.iter().filter_map(|name| cluster_name(name).ok()).collect()
    }

    /// Skips the checks between flags, because `restart` merges these flags with the daemon's.
    pub fn unchecked_options(&self) -> Options {
        let given = |text: &String| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let ingress_classes = self.ingress_class.iter().filter_map(given);
        let ignored = self.ignore_annotation.iter().filter_map(given);
        Options {
            forwarder: self.forwarder,
            access: self.access,
            port_mapping: self.enable_lb_port_mapping,
            clusters: ClusterFilter::only(self.clusters()),
            settings: Settings {
                pools: self.pool.clone(),
                mode: self.mode,
                classes: Classes(self.class.iter().filter_map(given).collect()),
                gateway: GatewaySettings {
                    channel: self.gateway_channel,
                    crds: self.gateway_crds.as_ref().and_then(given).map(absolute_source),
                },
                ingress: IngressSettings {
                    classes: ingress_classes.map(|class| class.to_ascii_lowercase()).collect(),
                    without_class: self.enable_default_ingress,
                    ignored_annotations: ignored.map(whole_key).collect(),
                },
                names: self.names.unchecked_settings(),
            },
            forwarder_image: self.forwarder_image.as_ref().and_then(given),
            listen_address: self.listen_address,
            keep_on_exit: self.keep_on_exit,
            metrics_address: self.metrics_address,
        }
    }

    /// The error is a usage error.
    pub fn options(&self) -> Result<Options, String> {
        self.names.settings()?;
        let options = self.unchecked_options();
        let gateway = &options.settings.gateway;
        if gateway.crds.is_some() && gateway.channel.to_install().is_none() {
            return Err("--gateway-crds needs --gateway-channel standard or experimental, which install them".to_owned());
        }
        match options.needs_container() {
            Some(flag) if options.forwarder == Some(ForwarderKind::Host) => Err(format!(
                "{flag} needs the container forwarder, so it cannot be used with --forwarder host"
            )),
            _ => Ok(options),
        }
    }
}
