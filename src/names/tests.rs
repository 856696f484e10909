use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::block::{entries, with_block, without_ours};
use super::rewrite::steps;
use super::*;

fn hosts(count: usize) -> Hosts {
    let entry =
        |number| (format!("n{number}.test").parse().unwrap(), vec!["172.18.7.7".parse().unwrap()]);
    (0..count).map(entry).collect()
}

fn text(bytes: &[u8]) -> String {
    bytes.escape_ascii().to_string()
}

#[test]
fn the_block_follows_the_files_line_ends_and_starts_on_a_line_of_its_own() {
    assert_eq!(
        text(&with_block(b"\xef\xbb\xbf# caf\xe9\r\n::1 me", &hosts(1))),
        "\\xef\\xbb\\xbf# caf\\xe9\\r\\n::1 me\\r\\n\
         # BEGIN kindlb: these lines are rewritten while it runs (it added the line break before them)\\r\\n\
         172.18.7.7 n0.test # kindlb\\r\\n# END kindlb\\r\\n"
    );
}

#[test]
fn lines_that_others_have_put_into_the_block_or_after_it_stay_even_without_its_markers() {
    let file = String::from_utf8(with_block(b"::1 me", &hosts(1))).unwrap().replace('\r', "");
    let edited = file.replace("# END kindlb\n", "10.0.0.1 mine # kindlb too\n") + "10.0.0.2 last\n";
    assert_eq!(
        without_ours(edited.as_bytes()),
        b"::1 me\n10.0.0.1 mine # kindlb too\n10.0.0.2 last\n"
    );
}

#[test]
fn a_line_like_ours_is_the_users_outside_the_block() {
    let file = b"10.0.0.1 web.test # kindlb\n";
    assert_eq!(without_ours(&with_block(file, &hosts(1))), file);
}

#[test]
fn a_filler_that_a_crash_has_left_joins_no_lines() {
    let file = [&b"::1 me"[..], &block::filler(100_000), b"::2 new\n"].concat();
    assert_eq!(without_ours(&file), b"::1 me\n::2 new\n");
}

struct Scratch(PathBuf);

impl Scratch {
    fn with(content: &[u8]) -> Self {
        let path = std::env::temp_dir().join(format!("kindlb-hosts-{:x}", fastrand::u64(..)));
        fs::write(&path, content).unwrap();
        Self(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        fs::remove_file(&self.0).unwrap();
    }
}

#[test]
fn a_file_that_has_changed_since_it_was_read_is_left_as_it_is() {
    let scratch = Scratch::with(b"::1 me\n::2 new\n");
    rewrite::rewrite(&scratch.0, b"::1 me\n", &with_block(b"::1 me\n", &hosts(1))).unwrap();
    assert_eq!(fs::read(&scratch.0).unwrap(), b"::1 me\n::2 new\n");
}

#[test]
fn a_block_that_is_right_is_not_moved_behind_another_programs_lines() {
    let content = [with_block(b"::1 me\n", &hosts(2)), b"::2 new\n".to_vec()].concat();
    let scratch = Scratch::with(&content);
    let file = HostsFile::at(scratch.0.clone());
    file.write(&hosts(2)).unwrap();
    assert_eq!(fs::read(&scratch.0).unwrap(), content);
    file.clear().unwrap();
    assert_eq!(fs::read(&scratch.0).unwrap(), b"::1 me\n::2 new\n");
}

#[test]
fn utf_16_is_refused_with_the_remedy() {
    let scratch = Scratch::with(b"\xff\xfe#\0\n\0");
    let error = HostsFile::at(scratch.0.clone()).open().unwrap_err();
    assert!(crate::error::explain(&error).contains("save it as UTF-8"));
}

fn users_file() -> impl Strategy<Value = Vec<u8>> {
    let pieces: Vec<&[u8]> =
        vec![b"::1 me", b"\n", b"\r\n", b"\r", b" ", b"# kindlb", b"\xe9", b"\xef\xbb\xbf"];
    prop::collection::vec(prop::sample::select(pieces), 0..8).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn after_any_step_of_any_change_a_cleanup_gives_back_the_users_bytes(
        original in users_file(), counts in prop::collection::vec(0..12_usize, 1..4),
    ) {
        prop_assume!(without_ours(&original) == original);
        let mut content = original.clone();
        for count in counts.into_iter().chain([0]) {
            let wanted = with_block(&content, &hosts(count));
            for step in steps(&content.clone(), &wanted) {
                step.apply_to(&mut content);
                prop_assert_eq!(text(&without_ours(&content)), text(&original));
            }
            prop_assert_eq!(&content, &wanted);
            prop_assert_eq!(entries(&content), hosts(count));
        }
        prop_assert_eq!(content, original);
    }
}
