//! `tosac track serve`.

use std::net::{IpAddr, TcpListener};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tosac_lab::Lab;
use tosac_lab::database;
use tosac_track::dashboard::{self, ServerOptions, Site};

use super::{Detection, Files};
use crate::output;

const MIN_TOKEN_LENGTH: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// The address to listen on. Anyone who can reach it can read the results
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
    host: IpAddr,
    /// The port; 0 picks a free one
    #[arg(long, default_value = "8642")]
    port: u16,
    /// A file with the token that writes need [default: $TOSAC_TOKEN, or a new one that is printed]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The largest upload, in MiB
    #[arg(long, value_name = "MIB", default_value = "32")]
    max_upload: u16,
    /// Write a static site into this folder instead of serving
    #[arg(long, value_name = "DIR", conflicts_with_all = ["host", "port", "token_file", "max_upload"])]
    export: Option<PathBuf>,
    #[command(flatten)]
    detection: Detection,
}

pub fn run(files: &Files, arguments: Arguments) -> Result<()> {
    let (config, repository) = arguments.detection.prepare(files)?;
    if let Some(folder) = &arguments.export {
        dashboard::write_static_site(&mut Site::new(files.open()?, config, repository, &Lab), folder)?;
        return output::print(folder.join("index.html").display());
    }
    let given = match &arguments.token_file {
        Some(path) => {
            Some(std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?)
        }
        None => std::env::var("TOSAC_TOKEN").ok(),
    };
    let token = given.as_deref().map_or_else(dashboard::new_token, |token| Ok(token.trim().to_owned()))?;
    ensure!(
        token.len() >= MIN_TOKEN_LENGTH && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "the token must be at least {MIN_TOKEN_LENGTH} ASCII characters, without spaces"
    );
    let listener = TcpListener::bind((arguments.host, arguments.port))
        .with_context(|| format!("cannot listen on port {} of {}", arguments.port, arguments.host))?;
    let url = format!("http://{}/", listener.local_addr()?);
    let with_token = given.is_none().then(|| format!("to acknowledge alerts, open {url}#token={token}"));
    let site = Site::new(database::open(files.db())?, config, repository, &Lab);
    let options = ServerOptions {
        database: files.db().to_owned(),
        token,
        max_upload_bytes: usize::from(arguments.max_upload) << 20,
    };
    dashboard::serve(site, listener, options, || {
        // The server is of use even when nobody reads its address.
        let _ = output::print(&url);
        with_token.into_iter().for_each(output::note);
    })
}
