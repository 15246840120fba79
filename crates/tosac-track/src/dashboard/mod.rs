//! The tracker's web pages, served from the binary or written out as a static site.
//!
//! Both show the same page, which asks for the same named pieces of data.

mod data;
mod server;

use std::path::Path;

use anyhow::{Context, Result, ensure};

pub use data::Site;
pub use server::{ServerOptions, new_token, serve};

const JAVASCRIPT: &str = "text/javascript; charset=utf-8";
const PAGE: &str = include_str!("web/index.html");

/// Name, media type and contents of each file that the page refers to.
const ASSETS: [(&str, &str, &str); 6] = [
    ("app.css", "text/css; charset=utf-8", include_str!("web/app.css")),
    (
        "app.js",
        JAVASCRIPT,
        concat!(
            include_str!("web/core.js"),
            include_str!("web/overview.js"),
            include_str!("web/trend.js"),
            include_str!("web/alerts.js"),
            include_str!("web/compare.js"),
            include_str!("web/coverage.js"),
            include_str!("web/main.js"),
        ),
    ),
    ("icon.svg", "image/svg+xml", include_str!("web/icon.svg")),
    ("uPlot.js", JAVASCRIPT, include_str!("web/vendor/uPlot.iife.min.js")),
    ("uPlot.css", "text/css; charset=utf-8", include_str!("web/vendor/uPlot.min.css")),
    ("uPlot-LICENSE.txt", "text/plain; charset=utf-8", include_str!("web/vendor/uPlot-LICENSE.txt")),
];

/// Marks the page of a static site, which has no server to ask.
const STATIC_MARK: &str = "<html data-static";

/// Writes a read-only site that works from any web server, and straight from the disk.
pub fn write_static_site(site: &mut Site, folder: &Path) -> Result<()> {
    let write = |name: &str, contents: &str| {
        let path = folder.join(name);
        std::fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))
    };
    let page = folder.join("index.html");
    ensure!(
        std::fs::read(&page).map_or(true, |old| String::from_utf8_lossy(&old).contains(STATIC_MARK)),
        "{} is not a page of the dashboard; choose another folder",
        page.display()
    );
    std::fs::create_dir_all(folder.join("data"))
        .with_context(|| format!("cannot make {}", folder.display()))?;
    for name in site.names()? {
        // Browsers let a page on disk load scripts, and not JSON.
        let json =
            site.data(&name)?.with_context(|| format!("the history changed while {name} was written"))?;
        write(&format!("data/{name}.js"), &format!("receive({name:?}, {json});\n"))?;
    }
    ASSETS.iter().try_for_each(|(name, _, contents)| write(name, contents))?;
    write("index.html", &PAGE.replacen("<html", STATIC_MARK, 1))
}
