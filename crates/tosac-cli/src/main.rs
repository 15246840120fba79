fn main() -> std::process::ExitCode {
    tosac_cli::main(std::env::args_os()).into()
}
