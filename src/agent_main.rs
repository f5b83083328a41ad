//! `kaniward-agent`: the supervisor alone, which `kaniward agent run` becomes.

fn main() -> std::process::ExitCode {
    kaniward::agent_main()
}
