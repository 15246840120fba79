//! The tracker's web pages, served from the binary or written out as a static site.
//!
//! Both show the same page, which asks for the same named pieces of data.

mod access;
mod data;
mod export;
mod server;
mod summary;

pub use access::{Access, new_token};
pub use data::Site;
pub use export::write_static_site;
pub use server::{ServerOptions, serve};

const JAVASCRIPT: &str = "text/javascript; charset=utf-8";
const PAGE: &str = include_str!("web/index.html");

/// A name of its own keeps a static site's files apart from the user's.
const ASSET_FOLDER: &str = "tosac-assets";

/// Name, media type and contents of each file in [`ASSET_FOLDER`].
const ASSETS: [(&str, &str, &str); 6] = [
    ("app.css", "text/css; charset=utf-8", include_str!("web/app.css")),
    (
        "app.js",
        JAVASCRIPT,
        concat!(
            include_str!("web/core.js"),
            include_str!("web/data.js"),
            include_str!("web/parts.js"),
            include_str!("web/acknowledge.js"),
            include_str!("web/overview.js"),
            include_str!("web/trend.js"),
            include_str!("web/changes.js"),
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
