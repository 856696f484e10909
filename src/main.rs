use std::process::ExitCode;
use std::thread;

/// What Linux and macOS give the main thread. Windows gives 1 MiB, which an unoptimised daemon overflows.
const STACK_SIZE: usize = 8 << 20;

fn main() -> ExitCode {
    if !cfg!(windows) {
        return kindlb::cli::main();
    }
    let thread = thread::Builder::new().stack_size(STACK_SIZE).spawn(kindlb::cli::main);
    thread.expect("a new process can start a thread").join().unwrap_or(ExitCode::FAILURE)
}
