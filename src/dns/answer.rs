//! The answer to one query.

use std::net::IpAddr;

use hickory_resolver::proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_resolver::proto::rr::{DNSClass, RData, Record, RecordType};

use crate::model::{Zone, is_in_domain, normal_host};

/// In seconds. A name follows its object within two.
const TTL: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    Machine,
    /// A cluster's CoreDNS. It asks its next server if this one hangs up, and not after NXDOMAIN.
    Cluster,
}

/// Returns `None` for what gets no answer. A missing name has no SOA record, so no resolver caches it.
pub fn answer(request: &[u8], asker: Asker, zone: &Zone, domains: &[String]) -> Option<Vec<u8>> {
    let request = Message::from_vec(request).ok()?;
    if request.metadata.message_type != MessageType::Query {
        return None;
    }
    let mut response = Message::response(request.metadata.id, request.metadata.op_code);
    response.metadata.recursion_desired = request.metadata.recursion_desired;
    response.metadata.response_code = match (request.metadata.op_code, &request.queries[..]) {
        (OpCode::Query, [query]) => {
            response.add_query(query.clone());
            let name = normal_host(&query.name().to_ascii());
            let is_ours = query.query_class() == DNSClass::IN
                && domains.iter().any(|domain| is_in_domain(&name, domain));
            // Without these two flags, glibc and Go take an empty answer for a referral that has failed.
            response.metadata.authoritative = is_ours;
            response.metadata.recursion_available = is_ours;
            let addresses = zone.find(&name).map(|entry| match asker {
                Asker::Machine => &entry.for_machine,
                Asker::Cluster => &entry.for_pods,
            });
            match addresses.filter(|addresses| !addresses.is_empty()) {
                _ if !is_ours => ResponseCode::Refused,
                None if asker == Asker::Cluster => return None,
                None => ResponseCode::NXDomain,
                Some(addresses) => {
                    response.add_answers(addresses.iter().filter_map(|own| record(query, *own)));
                    ResponseCode::NoError
                }
            }
        }
        (OpCode::Query, _) => ResponseCode::FormErr,
        _ => ResponseCode::NotImp,
    };
    response.to_vec().ok()
}

/// Returns `None` if the query is not for this kind of address.
fn record(query: &Query, address: IpAddr) -> Option<Record> {
    let data = RData::from(address);
    [data.record_type(), RecordType::ANY]
        .contains(&query.query_type())
        .then(|| Record::from_rdata(query.name().clone(), TTL, data))
}

#[cfg(test)]
mod tests {
    use hickory_resolver::proto::rr::Name;
    use proptest::prelude::*;

    use super::*;
    use crate::model::ZoneEntry;

    fn query(name: &str, kind: RecordType) -> Vec<u8> {
        let mut request = Message::query();
        request.add_query(Query::query(Name::from_ascii(name).unwrap(), kind));
        request.to_vec().unwrap()
    }

    fn respond(request: &[u8], asker: Asker) -> Option<Message> {
        let entry = ZoneEntry {
            for_machine: vec!["127.0.0.1".parse().unwrap()],
            for_pods: vec!["10.0.0.7".parse().unwrap(), "fd00::7".parse().unwrap()],
        };
        let zone = Zone([("*.shop.test".parse().unwrap(), entry)].into());
        let bytes = answer(request, asker, &zone, &["test".to_owned()])?;
        Some(Message::from_vec(&bytes).unwrap())
    }

    #[test]
    fn only_its_own_names_are_answered_and_each_asker_gets_the_address_that_it_reaches() {
        use Asker::{Cluster, Machine};
        use RecordType::{A, AAAA, HTTPS, NS};
        use ResponseCode::{NXDomain, NoError, Refused};
        for (name, kind, asker, expected) in [
            ("PR-17.shop.test.", A, Machine, Some((NoError, "127.0.0.1"))),
            ("pr-17.shop.test.", AAAA, Machine, Some((NoError, ""))),
            ("pr-17.shop.test.", A, Cluster, Some((NoError, "10.0.0.7"))),
            ("pr-17.shop.test.", AAAA, Cluster, Some((NoError, "fd00::7"))),
            ("pr-17.shop.test.", HTTPS, Cluster, Some((NoError, ""))),
            ("other.test.", A, Machine, Some((NXDomain, ""))),
            ("other.test.", A, Cluster, None),
            ("example.org.", A, Machine, Some((Refused, ""))),
            // CoreDNS checks a server's health with this query.
            (".", NS, Cluster, Some((Refused, ""))),
        ] {
            let outcome = respond(&query(name, kind), asker).map(|response| {
                assert!(response.authorities.is_empty());
                assert_eq!(response.queries[0].name().to_ascii(), name);
                let data = response.answers.iter().map(|record| record.data.to_string());
                (response.metadata.response_code, data.collect::<String>())
            });
            assert_eq!(outcome, expected.map(|(code, data)| (code, data.to_owned())), "{name}");
        }
    }

    #[test]
    fn a_response_gets_no_answer() {
        let response = respond(&query("a.shop.test.", RecordType::A), Asker::Machine).unwrap();
        assert!(respond(&response.to_vec().unwrap(), Asker::Machine).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(53),
            ..ProptestConfig::default()
        })]
        #[test]
        fn a_damaged_query_gets_a_valid_message_or_none(place in 0..29_usize, byte: u8) {
            let mut request = query("a.shop.test.", RecordType::A);
            request[place] = byte;
            respond(&request, Asker::Machine);
        }
    }
}
