use super::*;

fn slots(states: &[SlotState]) -> Slots {
    let slot = |(port, state): (u16, &SlotState)| Slot {
        pool: String::new(),
        portmap: Portmap { inside: Port::tcp(port), outside: ([127, 0, 0, 1], port).into() },
        state: *state,
        target: None,
    };
    Slots((1..).zip(states).map(slot).collect())
}

/// Returns the slot of each wanted port, and the shortage.
fn assign(slots: &mut Slots, ports: &[u16]) -> (Vec<Option<u16>>, usize) {
    let front = |port: &u16| Front { address: [172, 18, 240, 1].into(), port: Port::tcp(*port) };
    let shortage = slots.assign(&ports.iter().map(|port| (front(port), ())).collect(), &[]);
    let served = slots.by_front();
    (
        ports.iter().map(|port| served.get(&front(port)).map(|slot| slot.port())).collect(),
        shortage.values().sum(),
    )
}

#[test]
fn a_freed_slot_is_reused_last_and_the_others_stay_put() {
    let mut slots = slots(&[SlotState::Live; 3]);
    assert_eq!(assign(&mut slots, &[80, 81]), (vec![Some(1), Some(2)], 0));
    assert_eq!(assign(&mut slots, &[81, 82]), (vec![Some(2), Some(3)], 0));
    assert_eq!(assign(&mut slots, &[81, 82, 83, 84]), (vec![Some(2), Some(3), Some(1), None], 1));
}

#[test]
fn an_unverified_slot_is_waited_for_and_a_dead_one_is_replaced() {
    let since = Instant::now();
    let mut slots = slots(&[SlotState::Unverified { since }, SlotState::Live]);
    assert_eq!(assign(&mut slots, &[80, 81]), (vec![Some(2), None], 0));
    slots.give_up_on_silent(since + PUBLISHING_DELAY);
    assert_eq!(assign(&mut slots, &[80, 81]), (vec![Some(2), None], 1));
}

fn pool(name: &str, protocol: Protocol, size: u16) -> Vec<Slot> {
    let slot = |number| Slot {
        pool: name.into(),
        portmap: Portmap {
            inside: Port { number, protocol },
            outside: ([127, 0, 0, 1], number).into(),
        },
        state: SlotState::Live,
        target: None,
    };
    (20_000..20_000 + size).map(slot).collect()
}

fn fronts(host: u8, ports: u16) -> BTreeMap<Front, ()> {
    (1..=ports)
        .map(|port| (Front { address: [172, 18, 240, host].into(), port: Port::tcp(port) }, ()))
        .collect()
}

#[test]
fn a_service_with_many_ports_leaves_slots_for_a_small_one_that_comes_later() {
    let mut slots = Slots(pool("first", Protocol::Tcp, 16));
    let mut wanted = fronts(1, 200);
    assert_eq!(slots.assign(&wanted, &[])[&STANDING_KIND], 188);
    wanted.extend(fronts(2, 2));
    slots.assign(&wanted, &[]);
    assert!(fronts(2, 2).keys().all(|front| slots.by_front().contains_key(front)));
}

#[test]
fn idle_pools_are_spare_but_for_one_small_one_with_tcp_ports() {
    let pools =
        [("big", Protocol::Tcp, 64), ("small", Protocol::Tcp, 16), ("udp", Protocol::Udp, 8)];
    let mut slots = Slots(
        pools.into_iter().flat_map(|(name, protocol, size)| pool(name, protocol, size)).collect(),
    );
    let mut spare = |wanted| {
        let shortage = slots.assign(&wanted, &[]);
        Vec::from_iter(slots.spare_pools(&shortage))
    };
    assert_eq!(spare(fronts(1, 70)), ["udp"]);
    assert_eq!(spare(fronts(1, 0)), ["big", "udp"]);
}

#[test]
fn udp_is_published_outside_the_range_that_windows_leaves_to_wsl2() {
    for ephemeral in [44_620..=48_715, 22_000..=26_095] {
        let ports = udp_ports(Some(ephemeral.clone()));
        assert!(ports.len() > 5_000 && !ports.iter().any(|port| ephemeral.contains(port)));
    }
    assert_eq!(udp_ports(Some(1024..=65_535)).len(), 10_000);

    let slots = Slots(pool("udp", Protocol::Udp, 8));
    let requests = slots.new_pool((Protocol::Udp, Family::V4), 1, udp_ports(None));
    assert_eq!(
        Vec::from_iter(requests.iter().filter_map(|it| it.outside)),
        Vec::from_iter(20_008..=20_016)
    );
    assert_eq!(slots.new_pool(STANDING_KIND, 200, udp_ports(None)).len(), 16 + 1);
}

#[test]
fn every_backend_gets_a_slot_before_any_gets_many() {
    let front = |port: u16| Front { address: [172, 18, 240, 1].into(), port: Port::tcp(port) };
    let mut slots = slots(&[SlotState::Live; 16]);
    let mut backends: Vec<Vec<Front>> = vec![(1..=200).map(front).collect()];
    for replacement in [None, Some(front(201))] {
        backends.extend(replacement.map(|pod| vec![pod]));
        slots.assign(&backends.iter().flatten().map(|pod| (*pod, ())).collect(), &backends);
    }
    assert!(slots.by_front().contains_key(&front(201)));
}

#[test]
fn only_podman_is_given_up_after_one_pool_on_ipv6() {
    let mut slots = slots(&[SlotState::Dead; SPARE_TCP]);
    for slot in &mut slots.0 {
        slot.portmap.outside.set_ip(Family::V6.loopback());
    }
    for (product, is_hopeless) in [("Podman 5.8.2", true), ("Docker 28.5.2", false)] {
        let engine = EngineInfo { product: product.to_owned(), ..Default::default() };
        assert_eq!(slots.is_hopeless((Protocol::Tcp, Family::V6), &engine), is_hopeless);
    }
}
