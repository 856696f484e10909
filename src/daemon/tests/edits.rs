//! After any sequence of edits, a new daemon finds nothing to change.

use std::time::Duration;

use fastrand::Rng;

use super::*;

const NAMES: [&str; 3] = ["a", "b", "c"];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// Deletes the object, or else has `create` make it.
fn toggle(object: Object, create: impl FnOnce() -> Object) {
    if object.exists() { object.delete() } else { drop(create()) }
}

/// The proxy's backends never get a pod, so that a request has an answer without one.
fn edit(main: &Cluster, rng: &mut Rng) {
    let (name, other) = (pick(rng, &NAMES), pick(rng, &NAMES));
    let (host, backend) = (format!("{other}.test"), format!("backend-{}", pick(rng, &NAMES)));
    let (service, node) = (main.object("services", name), &main.workers[rng.usize(..2)]);
    match rng.u8(..12) {
        0 if service.exists() => {
            let mode = pick(rng, &["nodeport", "passthrough", "pod"]);
            service.patch(annotation("kindlb.dev/mode", mode));
        }
        1 | 2 if service.exists() => main.set_pods(&service, &[node][..rng.usize(..2)]),
        0..=3 => toggle(service, || main.service(name)),
        4 => toggle(main.object("services", &backend), || main.backend(&backend)),
        5 => main.api.put("ingresses", name, ingress(&host, &backend)),
        6 => toggle(main.object("ingresses", name), || main.ingress(name, json!({}))),
        7 => toggle(main.object("gateways", name), || main.gateway(name, json!({}))),
        8 | 9 => main.api.put("httproutes", name, route(other, &backend)),
        10 => toggle(main.object("httproutes", name), || main.route(name, &service, &backend)),
        _ => main.api.patch("nodes", &node.name, exclusion(rng.u8(..3) == 0)),
    }
}

/// Describes what clients get: each Service's backends, and the proxy's answer for each host.
fn traffic(world: &World, main: &Cluster) -> Vec<String> {
    let mut seen = Vec::new();
    for plural in ["services", "ingresses", "gateways"] {
        for object in NAMES.map(|name| main.object(plural, name)) {
            let Some(&address) = object.addresses().first() else { continue };
            let answer = |name| {
                let response = world.get(address, &format!("{name}.test"));
                response.rsplit("\r\n").next().unwrap().to_owned()
            };
            seen.push(match plural {
                "services" => format!("{address}: {:?}", world.kernel.backends(address, 80)),
                _ => format!("{address}: {:?}", NAMES.map(answer)),
            });
        }
    }
    seen.extend(world.kernel.frontends().keys().map(ToString::to_string));
    seen
}

#[tokio::test(start_paused = true)]
async fn a_new_daemon_changes_no_status_rule_or_route_that_edits_have_led_to() {
    for seed in 0..6 {
        let (world, main, kindlb) = World::serving().await;
        main.install_gateway_api();
        let mut rng = Rng::with_seed(seed);
        for _ in 0..60 {
            edit(&main, &mut rng);
            // Many edits arrive while an earlier one is still being carried out.
            tokio::time::sleep(Duration::from_millis(rng.u64(..30).pow(2))).await;
        }
        pass(15).await;
        let patches =
            || Vec::from_iter(main.api.writes().into_iter().filter(|it| it.starts_with("PATCH")));
        let (before, patched) = (traffic(&world, &main), patches().len());

        kindlb.stop_for_restart().await;
        let _kindlb = world.start().await;
        pass(15).await;

        assert_eq!(traffic(&world, &main), before, "seed {seed}");
        assert_eq!(patches()[patched..], [""; 0], "seed {seed}");
    }
}
