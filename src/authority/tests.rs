use std::fs;

use rustls::pki_types::{CertificateDer, UnixTime};
use tempfile::TempDir;
use webpki::{EndEntityCert, Error, KeyUsage};

use super::store::{NewDomains, Store, public_root};
use super::*;
use crate::error::explain;

fn day(number: i64) -> OffsetDateTime {
    rcgen::date_time_ymd(2027, 1, 1) + Duration::days(number)
}

fn verify(root: &Root, leaf: &CertificateDer<'_>, time: OffsetDateTime) -> Result<(), Error> {
    let anchors = [webpki::anchor_from_trusted_cert(&root.der)?];
    let time = UnixTime::since_unix_epoch((time - OffsetDateTime::UNIX_EPOCH).unsigned_abs());
    let (algorithms, usage) =
        (crypto().signature_verification_algorithms.all, KeyUsage::server_auth());
    let leaf = EndEntityCert::try_from(leaf)?;
    leaf.verify_for_usage(algorithms, &anchors, &[], time, usage, None, None).map(drop)
}

fn store() -> (TempDir, Store) {
    let folder = TempDir::new().unwrap();
    let store = Store { folder: folder.path().into(), inherits_from: None };
    (folder, store)
}

fn open(store: &Store) -> Authority {
    store.open(&[], NewDomains::Leave, day(0)).unwrap()
}

#[test]
fn even_the_key_signs_for_no_other_domain_and_for_no_address() {
    let authority = Authority::generate(&["corp.example".into()], day(0)).unwrap();
    for (host, is_accepted) in [
        ("a.b.test", true),
        ("localhost", true),
        ("corp.example", true),
        ("shop.corp.example", true),
        ("latest", false),
        ("test.example", false),
        ("evilcorp.example", false),
        ("127.0.0.1", false),
        ("::1", false),
    ] {
        let params = CertificateParams::new([host.to_owned()]).unwrap();
        let signed = params.signed_by(&authority.leaf_key, &authority.issuer).unwrap();
        let expected = if is_accepted { Ok(()) } else { Err(Error::NameConstraintViolation) };
        assert_eq!(verify(&authority.root, signed.der(), day(0)), expected, "{host}");
        assert_eq!(authority.issue(host, day(0)).is_ok(), is_accepted, "{host}");
    }
}

#[test]
fn a_stored_authority_signs_what_its_first_certificate_verifies() {
    let (folder, store) = store();
    let root = open(&store).root;
    let pair = open(&store).issue("shop.test", day(100)).unwrap();
    assert!(pair.is_for("shop.test"));
    let is_valid_on = |number| verify(&root, &pair.0.cert[0], day(number)).is_ok();
    assert_eq!([98, 99, 130, 131].map(is_valid_on), [false, true, true, false]);

    // A crash may come between the two files.
    fs::remove_file(folder.path().join("ca.crt")).unwrap();
    assert_eq!(open(&store).root, root);
    assert_eq!(fs::read_to_string(folder.path().join("ca.crt")).unwrap(), root.pem);
}

#[test]
#[cfg(unix)]
fn only_the_owner_can_read_the_key() {
    use std::os::unix::fs::MetadataExt;
    let (folder, store) = store();
    open(&store);
    let mode = |name| folder.path().join(name).metadata().unwrap().mode() & 0o777;
    assert_eq!(["authority.pem", "ca.crt"].map(mode), [0o600, 0o644]);
}

#[test]
fn commands_that_race_get_one_authority() {
    let (folder, store) = store();
    let roots: Vec<Root> = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..8).map(|_| scope.spawn(|| open(&store).root)));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(roots, vec![public_root(folder.path()).unwrap(); 8]);
}

#[test]
fn only_a_request_widens_an_authority_and_expiry_keeps_its_domains() {
    let (_folder, store) = store();
    let root = |domain: &str, new_domains, number| {
        store.open(&[domain.to_owned()], new_domains, day(number)).unwrap().root
    };
    let first = root("a.example", NewDomains::Leave, 0);
    assert_eq!(first.domains, ["a.example", "localhost", "test"]);
    assert_eq!(root("b.example", NewDomains::Leave, 0), first);
    assert_eq!(root("in.a.example", NewDomains::ReplaceAuthority, 0), first);

    let wider = root("b.example", NewDomains::ReplaceAuthority, 0);
    assert_eq!(wider.domains, ["a.example", "b.example", "localhost", "test"]);
    assert_eq!(root("c.example", NewDomains::Leave, 3600), wider);
    let next = root("c.example", NewDomains::Leave, 3640);
    assert!(next.expires > wider.expires && next.domains == wider.domains);
}

#[test]
fn root_starts_from_the_users_authority() {
    let ((of_user, user), (of_root, root)) = (store(), store());
    let root = Store { inherits_from: Some(of_user.path().into()), ..root };
    assert_eq!(open(&user).root, open(&root).root);
    assert_eq!(public_root(of_root.path()), public_root(of_user.path()));

    let wider = user.open(&["com".into()], NewDomains::ReplaceAuthority, day(0)).unwrap();
    fs::remove_file(of_root.path().join("authority.pem")).unwrap();
    assert!(wider.root.covers("bank.com") && !open(&root).root.covers("bank.com"));
}

#[test]
fn a_damaged_file_is_named_and_left_alone() {
    let (folder, store) = store();
    let (own, other) = (open(&store), Authority::generate(&[], day(0)).unwrap());
    let key = own.issuer.key();
    let unlimited = identity(key).self_signed(key).unwrap().pem();
    let mut for_addresses = identity(key);
    for_addresses.name_constraints = Some(NameConstraints {
        permitted_subtrees: vec![GeneralSubtree::DnsName("test".into())],
        excluded_subtrees: Vec::new(),
    });
    let for_addresses = for_addresses.self_signed(key).unwrap().pem();
    let path = folder.path().join("authority.pem");
    for (content, cause) in [
        (own.root.pem.clone(), "it has no key"),
        (key.serialize_pem(), "it has no certificate"),
        (other.root.pem + &key.serialize_pem(), "does not belong"),
        (unlimited + &key.serialize_pem(), "not limited to any domain"),
        (for_addresses + &key.serialize_pem(), "does not exclude IP addresses"),
    ] {
        fs::write(&path, &content).unwrap();
        let error = explain(&store.open(&[], NewDomains::Leave, day(0)).err().unwrap());
        assert!(error.contains("authority.pem") && error.contains(cause), "{error}");
        assert_eq!(fs::read_to_string(&path).unwrap(), content);
    }
}
