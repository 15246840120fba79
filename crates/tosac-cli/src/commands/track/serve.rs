//! `tosac track serve`.

use std::net::{IpAddr, TcpListener};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tosac_lab::Lab;
use tosac_lab::database;
use tosac_track::dashboard::{self, Access, ServerOptions, Site};
use tosac_track::text;

use super::{Detection, Files};
use crate::output;

const MIN_TOKEN_LENGTH: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// The address to listen on. Beyond loopback, reading needs a token too
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
    host: IpAddr,
    /// The port; 0 picks a free one
    #[arg(long, default_value = "8642")]
    port: u16,
    /// A file with the token for writing and reading [default: $TOSAC_TOKEN, or a new one that is printed]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A file with a token for reading only. With one, loopback asks for it too [default: $TOSAC_READ_TOKEN]
    #[arg(long, value_name = "FILE")]
    read_token_file: Option<PathBuf>,
    /// Let anyone who can connect read the results
    #[arg(long, conflicts_with = "read_token_file")]
    public: bool,
    /// The largest upload, in MiB
    #[arg(long, value_name = "MIB", default_value = "32")]
    max_upload: u16,
    /// Write a static site into this folder instead of serving
    #[arg(long, value_name = "DIR", conflicts_with_all = ["host", "port", "token_file", "read_token_file", "public", "max_upload"])]
    export: Option<PathBuf>,
    #[command(flatten)]
    detection: Detection,
}

/// The token in `file`, or else in `variable`.
fn given_token(file: Option<&Path>, variable: &str) -> Result<Option<String>> {
    let text = match file {
        Some(path) => Some(text::read(path).with_context(|| format!("cannot read {}", path.display()))?),
        None => std::env::var(variable).ok(),
    };
    let Some(token) = text.as_deref().map(str::trim) else { return Ok(None) };
    ensure!(
        token.len() >= MIN_TOKEN_LENGTH && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "the token in {} must be at least {MIN_TOKEN_LENGTH} ASCII characters, without spaces",
        file.map_or(format!("${variable}"), |path| path.display().to_string()),
    );
    Ok(Some(token.to_owned()))
}

pub fn run(files: &Files, arguments: Arguments) -> Result<()> {
    let (config, repository) = arguments.detection.prepare(files)?;
    if let Some(folder) = &arguments.export {
        dashboard::write_static_site(&mut Site::new(files.open()?, config, repository, &Lab), folder)?;
        return output::print(folder.join("index.html").display());
    }
    let given = given_token(arguments.token_file.as_deref(), "TOSAC_TOKEN")?;
    let access = Access {
        token: given.clone().map_or_else(dashboard::new_token, Ok)?,
        read_token: given_token(arguments.read_token_file.as_deref(), "TOSAC_READ_TOKEN")?,
        is_public: arguments.public,
        address: arguments.host,
    };
    ensure!(
        access.read_token.as_ref() != Some(&access.token),
        "the token for reading must not be the one for writing"
    );
    let listener = TcpListener::bind((arguments.host, arguments.port))
        .with_context(|| format!("cannot listen on port {} of {}", arguments.port, arguments.host))?;
    let url = format!("http://{}/", listener.local_addr()?);
    let purpose = if access.reading_needs_token() { "sign in" } else { "acknowledge alerts" };
    let hint = match given {
        None => Some(format!("to {purpose}, open {url}#token={}", access.token)),
        Some(_) => access
            .reading_needs_token()
            .then(|| "reading needs a token; --public lets anyone read".to_owned()),
    };
    let site = Site::new(database::open(files.db())?, config, repository, &Lab);
    let options = ServerOptions {
        database: files.db().to_owned(),
        max_upload_bytes: usize::from(arguments.max_upload) << 20,
    };
    dashboard::serve(site, listener, access, options, || {
        // The server is of use even when nobody reads its address.
        let _ = output::print(&url);
        hint.into_iter().for_each(output::note);
    })
}
