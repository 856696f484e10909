//! Keeps a script running in each node whose published ports lead to the Ingresses.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

use crate::engine::Engine;
use crate::error::describe;
use crate::model::text::{join, printable};
use crate::model::{Family, Inventory, NodeForward};
use crate::plan::Plan;
use crate::plan::ingress::node_forwards;
use crate::task::{Task, spawn};

const RETRY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct NodeForwards(BTreeMap<NodeForward, Task>);

impl NodeForwards {
    pub fn follow(&mut self, engine: &Engine, inventory: &Inventory, plan: &Plan) {
        let mut wanted = BTreeSet::new();
        for (name, cluster) in &inventory.clusters {
            if let Some((network, plan)) =
                inventory.networks.get(&cluster.network).zip(plan.clusters.get(name))
            {
                wanted.extend(node_forwards(cluster, network, plan));
            }
        }
        self.0.retain(|forward, _| wanted.contains(forward));
        for forward in wanted {
            self.0
                .entry(forward)
                .or_insert_with_key(|forward| spawn(keep(engine.clone(), forward.clone())));
        }
    }
}

async fn keep(engine: Engine, forward: NodeForward) {
    for failures in 0_u64.. {
        let Err(error) = run(&engine, &forward).await;
        // A node that stops ends its script once, before the plan learns of that.
        if failures == 1 {
            let (node, ports) = (&forward.node, join(&forward.ports, " and "));
            tracing::warn!(
                "node {node}: cannot lead its published ports {ports} to the Ingresses: {}",
                describe(&error)
            );
        }
        sleep(RETRY).await;
    }
}

async fn run(engine: &Engine, forward: &NodeForward) -> Result<Infallible> {
    let NodeForward { container, node, address, ports, target, clients } = forward;
    let mut session = engine.run_script(container, include_str!("node_forwards.sh")).await?;
    let family = Family::of(*address).either("ip", "ip6");
    let settings = format!("{family} {address} {target} {clients} {}\n", join(ports, " "));
    session.input.write_all(settings.as_bytes()).await?;
    session.input.flush().await?;
    loop {
        let line = printable(&session.line().await?);
        match line.strip_prefix("forwarded: ") {
            Some("") => {
                tracing::info!("node {node}: a program there listens on its published ports")
            }
            Some(ports) => tracing::info!(
                "node {node}: its published ports {ports} lead to the Ingresses at {target}"
            ),
            None => bail!("{line}"),
        }
    }
}
