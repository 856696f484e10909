//! Credentials for an API server: from a control plane node, or from the user's kubeconfig.

use std::path::Path;

use anyhow::{Context, Result, bail};
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use super::CONNECT_TIMEOUT;
use crate::engine::Engine;
use crate::error::{describe, failure};
use crate::model::{Cluster, NodeRole};

const KUBECONFIG: &str = "/etc/kubernetes/admin.conf";
/// This name is in every API server's certificate, whichever address leads to it.
const SERVER_NAME: &str = "kubernetes";

/// Only certificates are taken from the node. A kubeconfig can also name files to read and
/// programs to run, which a process that may be root must not do for a container.
pub(super) async fn read_credentials(engine: &Engine, cluster: &Cluster) -> Result<Config> {
    let text = read_kubeconfig(engine, cluster).await?;
    // The parser's own error could quote the key.
    let Ok(mut kubeconfig) = Kubeconfig::from_yaml(&text) else {
        bail!("{KUBECONFIG} is not a kubeconfig")
    };
    for user in kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        *user = AuthInfo {
            client_certificate_data: user.client_certificate_data.take(),
            client_key_data: user.client_key_data.take(),
            ..Default::default()
        };
    }
    for server in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        *server = kube::config::Cluster {
            server: server.server.take(),
            certificate_authority_data: server.certificate_authority_data.take(),
            ..Default::default()
        };
    }
    let mut config = without_proxy(kubeconfig, None).await?;
    config.tls_server_name = Some(SERVER_NAME.to_owned());
    (config.connect_timeout, config.default_retry) = (Some(CONNECT_TIMEOUT), false);
    Ok(config)
}

async fn read_kubeconfig(engine: &Engine, cluster: &Cluster) -> Result<String> {
    for node in cluster.nodes.iter().filter(|node| node.role == NodeRole::ControlPlane) {
        let text = engine.read_file(&node.id, KUBECONFIG).await;
        if let Some(text) = text.transpose() {
            return text.with_context(|| format!("cannot read {KUBECONFIG} from {}", node.name));
        }
    }
    bail!("kubeadm has not written {KUBECONFIG} yet")
}

/// Makes a client from the user's own kubeconfig, and returns it with the name of its cluster.
pub async fn connect_with_kubeconfig(
    path: Option<&Path>,
    context: Option<&str>,
) -> Result<(Client, String)> {
    let default = super::kubeconfig::default_path();
    let load = async {
        let kubeconfig = match (path, Kubeconfig::from_env()) {
            (Some(path), _) => Kubeconfig::read_from(path)?,
            (None, from_env) => from_env?.map_or_else(|| Kubeconfig::read_from(&default), Ok)?,
        };
        let name = context.or(kubeconfig.current_context.as_deref()).unwrap_or_default();
        // kind puts this in front of the cluster's name.
        let name = name.strip_prefix("kind-").unwrap_or(name).to_owned();
        let mut config = without_proxy(kubeconfig, context).await?;
        // Only the client would run the program, and this process is privileged.
        if config.auth_info.exec.is_some() || config.auth_info.auth_provider.is_some() {
            bail!("its user has an exec or auth-provider plugin, which kindlb never runs");
        }
        // kind writes this address for a server that listens on all, and Windows cannot dial it.
        if let (Some("0.0.0.0"), Some(port)) =
            (config.cluster_url.host(), config.cluster_url.port_u16())
        {
            config.cluster_url = format!("https://127.0.0.1:{port}").parse()?;
            config.tls_server_name.get_or_insert_with(|| SERVER_NAME.to_owned());
        }
        anyhow::Ok((Client::try_from(config)?, name))
    };
    load.await.map_err(|error| {
        failure(
            format!("cannot use the kubeconfig: {}", describe(&error)),
            "pass --kubeconfig FILE and --context kind-NAME",
        )
    })
}

/// kind's API servers are on this machine, where no proxy can see them.
async fn without_proxy(mut kubeconfig: Kubeconfig, context: Option<&str>) -> Result<Config> {
    // Where the file names no proxy, kube reads HTTPS_PROXY, and fails if it cannot parse that.
    for server in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        server.proxy_url = Some("http://unused.invalid".to_owned());
    }
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
    config.proxy_url = None;
    Ok(config)
}
