//! The flags of a kindlb as values that can be compared, merged and passed on.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::LazyLock;
use std::{fmt, path};

use clap::{CommandFactory, ValueEnum};

use super::args::{Cli, LogFlags};
use crate::control::Identity;
use crate::daemon::options_of;
use crate::model::ClusterFilter;
use crate::model::text::join;
use crate::plan::{Classes, Options, Settings};

const CLUSTER: &str = "cluster";

/// Values by flag name, without the dashes. An unset flag has no values, and a switch has `true` or
/// `false`. Values are in canonical form, so equal strings mean equal settings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flags(BTreeMap<String, Vec<String>>);

fn values<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

fn choice(value: &impl ValueEnum) -> Vec<String> {
    values(value.to_possible_value().iter().map(|choice| choice.get_name()))
}

fn or_auto(value: Option<impl ToString>) -> Vec<String> {
    vec![value.map_or("auto".to_owned(), |value| value.to_string())]
}

impl LogFlags {
    pub fn values(&self) -> BTreeMap<String, Vec<String>> {
        let folder = self.logs_dir.as_ref().and_then(|folder| path::absolute(folder).ok());
        let all = [
            ("log-format", choice(&self.log_format)),
            ("verbosity", values([self.verbosity])),
            ("enable-log-dumping", values([self.enable_log_dumping])),
            ("logs-dir", values(folder.iter().map(|folder| folder.display()))),
        ];
        all.map(|(name, values)| (name.to_owned(), values)).into()
    }
}

impl Flags {
    pub fn new(options: &Options, mut logging: BTreeMap<String, Vec<String>>) -> Self {
        let Settings { pools, mode, classes, gateway, ingress, names } = &options.settings;
        let serving = [
            ("forwarder", or_auto(options.forwarder)),
            ("access", or_auto(options.access)),
            (CLUSTER, options.clusters.named.clone()),
            ("pool", values(pools)),
            ("mode", choice(mode)),
            ("class", classes.names()),
            ("forwarder-image", values(&options.forwarder_image)),
            ("listen-address", values([options.listen_address])),
            ("keep-on-exit", values([options.keep_on_exit])),
            ("metrics-address", values(options.metrics_address)),
            ("enable-lb-port-mapping", values([options.port_mapping])),
            ("gateway-channel", choice(&gateway.channel)),
            ("gateway-crds", values(&gateway.crds)),
            ("enable-default-ingress", values(ingress.without_class)),
            ("ingress-class", ingress.classes.clone()),
            ("ignore-annotation", ingress.ignored_annotations.clone()),
            ("names", values([names.is_some()])),
            ("dns", values([names.as_ref().is_some_and(|names| names.dns)])),
            ("domain", values(names.iter().flat_map(|names| &names.domains))),
        ];
        logging.extend(serving.map(|(name, values)| (name.to_owned(), values)));
        Self(logging)
    }

    pub fn of_daemon(identity: &Identity) -> anyhow::Result<Self> {
        Ok(Self::new(&options_of(identity)?, identity.launch.logging.clone()))
    }

    /// Keeps only the flags with these names.
    pub fn only(mut self, names: &[String]) -> Self {
        self.0.retain(|name, values| names.contains(name) && !values.is_empty());
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn clusters(&self) -> &[String] {
        self.get(CLUSTER)
    }

    pub fn filter(&self) -> ClusterFilter {
        ClusterFilter::only(self.clusters().to_vec())
    }

    /// Returns the flags with a value that `running` lacks. Clusters are ignored, because they can be
    /// added at run time.
    pub fn lacking_in(&self, running: &Self) -> Self {
        let mut lacking = self.clone();
        lacking.0.retain(|name, values| {
            let theirs = running.0.get(name).cloned().unwrap_or_else(|| default_of(name));
            name != CLUSTER && values.iter().any(|value| !theirs.contains(value))
        });
        lacking
    }

    /// Returns the flags for a `restart` that keeps the clusters, classes and other lists of `running`.
    pub fn on_top_of(&self, running: &Self) -> Self {
        let mut wanted = self.clone();
        // For `start`, only a variable can turn a switch off, and the next command inherits that variable.
        wanted.0.retain(|name, values| !is_switch(name) || values == &["true"]);
        if running.clusters().is_empty() {
            wanted.0.remove(CLUSTER);
        }
        for (name, values) in wanted.0.iter_mut().filter(|(name, _)| is_list(name)) {
            let kept = running.get(name).to_vec();
            values.retain(|value| !kept.contains(value));
            values.splice(..0, kept);
        }
        wanted
    }

    /// A cluster from KINDLB_CLUSTER is added, so that one job's restart keeps the other jobs' clusters.
    pub fn overridden_by(mut self, given: &Self, typed: &[String]) -> Self {
        let all_clusters = self.filter().with(given.clusters());
        self.0.extend(given.0.clone());
        if !typed.iter().any(|name| name == CLUSTER) {
            self.0.insert(CLUSTER.to_owned(), all_clusters.named);
        }
        self
    }

    /// Gives these flags their defaults.
    pub fn without(mut self, names: &[String]) -> Self {
        // These have no meaning without `--names`.
        let dependent = ["dns", "domain"].map(str::to_owned);
        let dependent = dependent.into_iter().filter(|_| names.iter().any(|name| name == "names"));
        for name in names.iter().cloned().chain(dependent) {
            self.0.insert(name.clone(), default_of(&name));
        }
        self
    }

    /// Gives every other flag its default.
    pub fn with_defaults(mut self) -> Self {
        let with_variable = DEFINITIONS.get_arguments().filter(|flag| flag.get_env().is_some());
        for name in with_variable.filter_map(clap::Arg::get_long) {
            self.0.entry(name.to_owned()).or_insert_with(|| default_of(name));
        }
        self
    }

    /// Returns the words for a `restart` that would turn `before` into these flags.
    pub fn changes_from(&self, before: &Self) -> Vec<String> {
        let changed = self.0.iter().filter(|(name, values)| before.get(name) != *values);
        let change = |(name, values): (&String, &Vec<String>)| {
            let set = word(name, values).filter(|_| *values != default_of(name));
            set.unwrap_or_else(|| format!("--no-{name}"))
        };
        changed.map(change).collect()
    }

    /// Returns the words for a command line, leaving out the flags that have their default.
    pub fn words(&self) -> Vec<String> {
        let changed = self.0.iter().filter(|(name, values)| **values != default_of(name));
        changed.filter_map(|(name, values)| word(name, values)).collect()
    }

    /// Yields the environment variables that set flags.
    pub fn variables() -> impl Iterator<Item = OsString> {
        DEFINITIONS.get_arguments().filter_map(|flag| Some(flag.get_env()?.to_owned()))
    }
}

/// Shows every flag, including those at their default.
impl fmt::Display for Flags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&join(self.0.iter().filter_map(|(name, values)| word(name, values)), " "))
    }
}

static DEFINITIONS: LazyLock<clap::Command> = LazyLock::new(|| {
    let mut command = Cli::command();
    command.build();
    command
});

fn definition(name: &str) -> Option<&'static clap::Arg> {
    DEFINITIONS.get_arguments().find(|flag| flag.get_long() == Some(name))
}

fn default_of(name: &str) -> Vec<String> {
    if name == "class" {
        return Classes::default().names();
    }
    let defaults = definition(name).map_or(&[][..], clap::Arg::get_default_values);
    values(defaults.iter().map(|value| value.display()))
}

fn is_list(name: &str) -> bool {
    definition(name).is_some_and(|flag| flag.get_value_delimiter().is_some())
}

fn is_switch(name: &str) -> bool {
    definition(name).is_some_and(|flag| !flag.get_action().takes_values())
}

fn word(name: &str, values: &[String]) -> Option<String> {
    match values {
        [] => None,
        [value] if is_switch(name) && value == "true" => Some(format!("--{name}")),
        _ => Some(format!("--{name}={}", values.join(","))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::parse::parse;

    fn all(flags: &str) -> (Flags, Vec<String>) {
        let cli = parse(format!("kindlb {flags}").split_whitespace().map(Into::into)).unwrap();
        (Flags::new(&cli.run.options().unwrap(), cli.log.values()), cli.given)
    }

    fn given(flags: &str) -> Flags {
        let (flags, names) = all(flags);
        flags.only(&names)
    }

    #[test]
    fn every_flag_survives_a_restart() {
        let (flags, _) = all(
            "--forwarder container --access tunnel --cluster a --cluster b --pool 10.0.0.0/24 --mode pod \
             --class default --class x/y --forwarder-image i --listen-address ::1 --keep-on-exit \
             --metrics-address :9 --enable-lb-port-mapping --gateway-channel standard --gateway-crds crds \
             --enable-default-ingress=false --ingress-class nginx --ignore-annotation Auth-URL --names --dns --domain a.example \
             --log-format json -v 3 --enable-log-dumping --logs-dir logs",
        );
        assert_eq!(flags.words().len(), Flags::variables().count());
        assert_eq!(all(&flags.words().join(" ")).0, flags);
        assert_eq!(all("").0.words(), [""; 0]);
    }

    #[test]
    fn the_flags_of_a_daemon_that_cannot_be_read_are_not_taken_for_none() {
        let options = serde_json::json!({"forwarder": "later"});
        let error = Flags::of_daemon(&Identity { options, ..Identity::default() }).unwrap_err();
        assert!(error.to_string().contains("cannot read the flags"), "{error}");
    }

    #[test]
    fn only_a_value_that_the_running_one_has_not_is_a_difference() {
        let (running, _) = all("--mode pod --pool 10.0.0.0/30 --class a/b,c/d --cluster a");
        for (flags, lacking) in [
            ("", ""),
            ("--mode POD --pool 10.0.0.0-10.0.0.3 --class c/d --cluster b -v 2", ""),
            ("--mode nodeport", "--mode=nodeport"),
            ("--names -v 3", "--names --verbosity=3"),
        ] {
            assert_eq!(given(flags).lacking_in(&running).to_string(), lacking, "{flags}");
        }
        assert!(given("--class Default").lacking_in(&all("").0).is_empty());
    }

    #[test]
    fn a_switch_a_list_and_a_value_can_be_turned_off() {
        let (before, _) =
            all("--names --domain a.example --class a/b --mode pod --metrics-address :9 -v 3");
        let after = before.clone().without(&["names", "class", "metrics-address"].map(Into::into));
        assert_eq!(after.words(), ["--mode=pod", "--verbosity=3"]);
        assert_eq!(
            after.changes_from(&before),
            ["--no-class", "--no-domain", "--no-metrics-address", "--no-names"]
        );
    }

    #[test]
    fn only_a_typed_cluster_takes_the_place_of_the_others() {
        let restarted = |typed: &[String]| {
            all("--cluster a,b").0.overridden_by(&given("--cluster b,c"), typed).words()
        };
        assert_eq!(restarted(&[]), ["--cluster=a,b,c"]);
        assert_eq!(restarted(&[CLUSTER.to_owned()]), ["--cluster=b,c"]);
    }

    #[test]
    fn the_advised_restart_keeps_what_the_other_jobs_rely_on() {
        let wish = given("--cluster b --class e/f --mode pod");
        let advice = |running| wish.on_top_of(&all(running).0).to_string();
        assert_eq!(advice("--cluster a --class c/d"), "--class=c/d,e/f --cluster=a,b --mode=pod");
        assert_eq!(advice("--mode pod"), "--class=default,e/f --mode=pod");
    }
}
