//! Installs the CustomResourceDefinitions that a cluster lacks. One that is there is never changed.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::Uri;
use hyper::body::Bytes;
use hyper::header::LOCATION;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::convert::served_version;
use super::definition_name;
use crate::cluster::DEADLINE;
use crate::error::describe;
use crate::model::gateway::{ApiKind, GROUP, GatewaySettings};
use crate::model::{Authorities, crypto};
use crate::os;
use crate::task::within;

const RELEASE: &str = "v1.7.0";
/// The output of `sha256sum` for that release's files, from its folder `config/crd`.
const DIGESTS: &str = include_str!("definitions.sha256");
const DOWNLOAD_TIME: Duration = Duration::from_secs(60);
const LARGEST_FILE: usize = 16 * 1024 * 1024;
const MOST_REDIRECTS: usize = 5;
/// Under kubectl's own name, the user's later `kubectl apply --server-side` meets no conflict.
const MANAGER: &str = "kubectl";

/// How the installing stands in one cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Installation {
    UnderWay,
    /// The cluster could not be asked which it lacks, so it is worth another try.
    Postponed,
    Done,
    /// The text has the cause, and the command to run instead.
    Failed(String),
}

pub async fn install(client: &Client, cluster: &str, settings: &GatewaySettings) -> Installation {
    let Some(channel) = settings.channel.to_install() else { return Installation::Done };
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    let Ok(missing) = within(DEADLINE, missing(&api)).await else { return Installation::Postponed };
    if missing.is_empty() {
        return Installation::Done;
    }
    match create(client, &api, &missing, channel, settings.crds.as_deref()).await {
        Ok(0) => {}
        Ok(count) => tracing::info!(
            "cluster {cluster}: installed {count} CRDs of Gateway API, from the {channel} channel"
        ),
        Err(error) => {
            let warning = format!(
                "cannot install Gateway API: {}; run: kubectl --context kind-{cluster} apply --server-side -f \
                 https://github.com/kubernetes-sigs/gateway-api/releases/download/{RELEASE}/{channel}-install.yaml",
                describe(&error)
            );
            tracing::warn!("cluster {cluster}: {warning}");
            return Installation::Failed(warning);
        }
    }
    Installation::Done
}

/// A kind is served only a moment after it has been defined, and kubectl would fail until then.
async fn until_served(client: &Client, kinds: &[ApiKind]) -> Result<()> {
    for kind in kinds {
        while !matches!(served_version(client, *kind).await, Ok(Some(_))) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
    Ok(())
}

/// Upstream's admission policy forbids creating a definition that exists, so this looks first.
async fn missing(api: &Api<CustomResourceDefinition>) -> Result<Vec<ApiKind>> {
    let mut missing = Vec::new();
    for kind in ApiKind::custom() {
        if api.get_metadata_opt(&definition_name(kind)).await?.is_none() {
            missing.push(kind);
        }
    }
    Ok(missing)
}

/// Nothing is created until all has been read, so a failed download leaves no half of a channel.
/// Returns how many definitions it has created.
async fn create(
    client: &Client,
    api: &Api<CustomResourceDefinition>,
    kinds: &[ApiKind],
    channel: &str,
    source: Option<&str>,
) -> Result<usize> {
    let mut documents: Vec<Value> = Vec::new();
    for (place, text) in read(kinds, channel, source).await? {
        let parsed = serde_saphyr::from_multiple::<Value>(&String::from_utf8_lossy(&text));
        documents.extend(parsed.with_context(|| format!("{place} is not YAML"))?);
    }
    documents.retain(|document| document["kind"] == "CustomResourceDefinition");
    let has_any = documents.iter().any(|document| document["spec"]["group"] == GROUP);
    ensure!(has_any, "{} has none of its CRDs", source.unwrap_or("the download"));

    let mut created = Vec::new();
    for &kind in kinds {
        let name = definition_name(kind);
        // A bundle of an older release lacks some kinds.
        let Some(document) = documents.iter().find(|document| document["metadata"]["name"] == name)
        else {
            continue;
        };
        if within(DEADLINE, api.get_metadata_opt(&name)).await?.is_none() {
            let (params, patch) = (PatchParams::apply(MANAGER), Patch::Apply(document));
            within(DOWNLOAD_TIME, api.patch_metadata(&name, &params, &patch))
                .await
                .with_context(|| format!("cannot create {name}"))?;
            created.push(kind);
        }
    }
    let served = within(DOWNLOAD_TIME, until_served(client, &created)).await;
    served.context("its kinds are not served")?;
    Ok(created.len())
}

/// Returns each file with the place that it is from. A source is one bundle, or is laid out as
/// upstream's `config/crd` is.
async fn read(
    kinds: &[ApiKind],
    channel: &str,
    source: Option<&str>,
) -> Result<Vec<(String, Vec<u8>)>> {
    let is_bundle = |source: &&str| {
        source.ends_with(".yaml") || source.ends_with(".yml") || Path::new(source).is_file()
    };
    if let Some(bundle) = source.filter(is_bundle) {
        return Ok(vec![(bundle.to_owned(), fetch(bundle).await?)]);
    }
    let upstream = format!(
        "https://raw.githubusercontent.com/kubernetes-sigs/gateway-api/{RELEASE}/config/crd"
    );
    let cache =
        || os::state_folder().ok().map(|folder| folder.join(format!("gateway-api-{RELEASE}")));
    let mut files = Vec::new();
    for kind in kinds {
        let file = format!("{channel}/{GROUP}_{}.yaml", kind.plural());
        let text = match source {
            Some(folder) => fetch(&format!("{}/{file}", folder.trim_end_matches('/'))).await?,
            None => pinned(&upstream, &file, cache().as_deref()).await?,
        };
        files.push((file, text));
    }
    Ok(files)
}

/// Returns one of upstream's files from the cache, or else downloads it. Either way it must have its digest.
async fn pinned(upstream: &str, file: &str, cache: Option<&Path>) -> Result<Vec<u8>> {
    let is_genuine = |text: &Vec<u8>| {
        let line = format!("{}  {file}", hex::encode(Sha256::digest(text)));
        DIGESTS.lines().any(|pinned| pinned == line)
    };
    let cached = cache.map(|folder| folder.join(file));
    if let Some(text) = cached.as_ref().and_then(|path| std::fs::read(path).ok()).filter(is_genuine)
    {
        return Ok(text);
    }
    let url = format!("{upstream}/{file}");
    let text = fetch(&url).await?;
    ensure!(is_genuine(&text), "{url} does not have the digest that kindlb knows for it");
    // Without the cache, the next cluster only needs another download.
    if let Some((path, folder)) = cached.as_ref().and_then(|path| Some((path, path.parent()?))) {
        std::fs::create_dir_all(folder).and_then(|()| std::fs::write(path, &text)).ok();
    }
    Ok(text)
}

async fn fetch(place: &str) -> Result<Vec<u8>> {
    if place.starts_with("http://") || place.starts_with("https://") {
        within(DOWNLOAD_TIME, download(place))
            .await
            .with_context(|| format!("cannot download {place}"))
    } else {
        std::fs::read(place).with_context(|| format!("cannot read {place}"))
    }
}

async fn download(url: &str) -> Result<Vec<u8>> {
    let roots = Authorities(rustls_native_certs::load_native_certs().certs.into()).roots();
    let tls = rustls::ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
    let client = legacy::Client::builder(TokioExecutor::new()).build::<_, Empty<Bytes>>(connector);
    let mut uri: Uri = url.parse()?;
    for _ in 0..=MOST_REDIRECTS {
        let response = client.get(uri.clone()).await?;
        let Some(location) =
            response.headers().get(LOCATION).filter(|_| response.status().is_redirection())
        else {
            ensure!(response.status().is_success(), "the server answers {}", response.status());
            let body = Limited::new(response.into_body(), LARGEST_FILE).collect().await;
            return Ok(body.map_err(anyhow::Error::from_boxed)?.to_bytes().into());
        };
        let mut next = location.to_str()?.parse::<Uri>()?.into_parts();
        next.scheme = next.scheme.or(uri.scheme().cloned());
        next.authority = next.authority.or(uri.authority().cloned());
        ensure!(
            uri.scheme_str() == Some("http") || next.scheme.as_ref() == uri.scheme(),
            "it redirects to a URL without TLS"
        );
        uri = Uri::from_parts(next)?;
    }
    bail!("it redirects more than {MOST_REDIRECTS} times")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_has_a_digest_in_each_channel() {
        for (channel, kind) in ["standard", "experimental"]
            .into_iter()
            .flat_map(|channel| ApiKind::custom().map(move |kind| (channel, kind)))
        {
            assert!(
                DIGESTS.contains(&format!("  {channel}/{GROUP}_{}.yaml\n", kind.plural())),
                "{channel} {kind}"
            );
        }
    }

    #[tokio::test]
    async fn a_file_with_another_digest_is_taken_neither_from_upstream_nor_from_the_cache() {
        let folder = std::env::temp_dir().join(format!("kindlb-pinned-{}", std::process::id()));
        let file = "standard/gateway.networking.k8s.io_gateways.yaml";
        std::fs::create_dir_all(folder.join("standard")).unwrap();
        std::fs::write(folder.join(file), "kind: CustomResourceDefinition").unwrap();
        let outcome = pinned(folder.to_str().unwrap(), file, Some(&folder)).await;
        std::fs::remove_dir_all(folder).unwrap();
        assert!(outcome.unwrap_err().to_string().contains("digest"));
    }
}
