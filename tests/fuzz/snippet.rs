//! No text may make the parser of snippets panic, hang or use much memory.
//!
//! This needs cargo-fuzz and a nightly Rust, and is in no step of `scripts/test`.
//!
//! ```sh
//! mkdir -p tests/fuzz/corpus
//! cargo +nightly fuzz run --fuzz-dir tests/fuzz snippet tests/fuzz/corpus tests/fuzz/seeds -- -max_total_time=300
//! ```
#![no_main]

use kindlb::plan::ingress::{Block, Snippet};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let patterns = &mut Default::default();
    for block in [Block::Server, Block::Location, Block::Auth] {
        Snippet::parse(text, block, patterns).ok();
    }
});
