//! No text may make the parser of snippets panic, hang or use much memory.
#![no_main]

use kindlb::plan::ingress::{Block, Snippet};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let patterns = &mut Default::default();
    for block in [Block::Server, Block::Location, Block::Auth] {
        Snippet::parse(text, block, patterns).ok();
    }
});
