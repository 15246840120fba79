//! Building the program that runs on the device.

use std::ffi::OsString;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use tosac_runtime::{Cache, Key, Toolchain, WorkFolder};

use crate::board::Board;
use crate::{Device, Result, Unit};

const PROBES: &str = include_str!("c/probes.h");
const PLATFORM: &str = include_str!("c/platform.h");
const RUNNER: &str = include_str!("c/runner.c");
const LINKER_SCRIPT: &str = include_str!("c/bare_metal.ld");

/// The most runs of one request. The device keeps a count for each.
pub(crate) const MOST_RUNS: u32 = 64;

/// A model as C, generated under the name [`Standalone::NAME`].
pub struct Standalone {
    pub source: String,
    pub header: String,
    pub input_bytes: Vec<usize>,
    pub output_bytes: Vec<usize>,
    /// What to call each layer in an error.
    pub layers: Vec<String>,
    /// The most loops with probes in any one layer.
    pub loops: usize,
    /// Whether a run depends on those before it.
    pub stateful: bool,
}

impl Standalone {
    pub const NAME: &str = "model";
}

/// A model, built for a device.
pub struct Runner {
    pub(crate) model: Standalone,
    pub(crate) device: Device,
    pub(crate) board: Board,
    toolchain: Toolchain,
    cache: Option<Cache>,
    /// Holds the objects, which are the model's and the board's support.
    _folder: WorkFolder,
    objects: Vec<PathBuf>,
}

/// A linked runner. Dropping it removes the file.
pub(crate) struct Program {
    pub path: PathBuf,
    _folder: WorkFolder,
}

impl Runner {
    pub fn build(
        mut model: Standalone,
        toolchain: Toolchain,
        device: Device,
        cache: Option<Cache>,
    ) -> Result<Self> {
        let board = Board::new(&toolchain.target, &device)?;
        let folder = WorkFolder::new()?;
        let compiler = ObjectCompiler { toolchain: &toolchain, cache: cache.as_ref(), folder: &folder };
        let source = [PROBES, &std::mem::take(&mut model.source)].concat();
        let mut objects = vec![compiler.object(Standalone::NAME, &source, &model.header, &[])?];
        for (number, text) in board.support.iter().enumerate() {
            objects.push(compiler.object(&format!("support{number}"), text, "", &["-ffreestanding"])?);
        }
        Ok(Self { model, device, board, toolchain, cache, _folder: folder, objects })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// What its counts are of.
    pub fn unit(&self) -> Unit {
        self.board.unit
    }

    /// With a script, the program answers the requests in it and reads none.
    pub(crate) fn link(&self, script: Option<&[u8]>) -> Result<Program> {
        let folder = WorkFolder::new()?;
        let cache = self.cache.as_ref().filter(|_| script.is_none());
        let compiler = ObjectCompiler { toolchain: &self.toolchain, cache, folder: &folder };
        let glue = self.glue(script);
        let parts =
            [&["#define _POSIX_C_SOURCE 200809L", PLATFORM], &self.board.platform[..], &[&glue, RUNNER]];
        let runner = compiler.object("runner", &parts.concat().join("\n"), &self.model.header, &[])?;

        let mut arguments: Vec<OsString> = self.objects.iter().chain([&runner]).map(Into::into).collect();
        arguments.extend(self.board.link.iter().map(Into::into));
        if self.board.bare_metal {
            // After the options, so that the script sees the addresses that they define.
            arguments
                .extend(["-T".into(), write(folder.path(), "runner.ld", LINKER_SCRIPT.as_bytes())?.into()]);
        }
        let path = folder.path().join(if self.board.bare_metal { "runner.elf" } else { "runner" });
        self.toolchain.link(&folder, &arguments, &path)?;
        Ok(Program { path, _folder: folder })
    }

    /// The C text that fits the runner to this model.
    fn glue(&self, script: Option<&[u8]>) -> String {
        let Standalone { input_bytes, output_bytes, layers, loops, .. } = &self.model;
        let mut lines = vec![
            "#include \"model.h\"".to_owned(),
            format!("#define TOSAC_LAYERS {}", layers.len()),
            format!("#define TOSAC_LOOPS {loops}"),
            format!("#define TOSAC_MOST_RUNS {MOST_RUNS}"),
            "struct buffer { unsigned char *data; size_t bytes; };".to_owned(),
            "__attribute__((aligned(MODEL_ARENA_ALIGNMENT)))".to_owned(),
            "static unsigned char arena[MODEL_ARENA_BYTES];".to_owned(),
        ];
        let mut arguments = String::new();
        for (kind, sizes) in [("input", input_bytes), ("output", output_bytes)] {
            let mut table = String::new();
            for (number, bytes) in sizes.iter().enumerate() {
                lines.push(format!(
                    "static unsigned char {kind}{number}[{}] __attribute__((aligned(8)));",
                    bytes.max(&1)
                ));
                let _ = write!(table, "{{{kind}{number}, {bytes}}}, ");
                let _ = write!(arguments, ", (void *){kind}{number}");
            }
            lines.push(format!("static const struct buffer {kind}s[] = {{{table}{{0, 0}}}};"));
        }
        lines.push(format!("static int call_model(void) {{ return model_run(arena{arguments}); }}"));
        if let Some(script) = script {
            let row = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte},")).collect::<String>();
            lines.push("#define TOSAC_SCRIPTED\nstatic const unsigned char script[] = {".to_owned());
            lines.extend(script.chunks(64).map(row).chain(["};".to_owned()]));
        }
        lines.join("\n")
    }
}

struct ObjectCompiler<'a> {
    toolchain: &'a Toolchain,
    cache: Option<&'a Cache>,
    folder: &'a WorkFolder,
}

impl ObjectCompiler<'_> {
    /// Compiles `source` beside the model's `header`, or takes the object from the cache.
    fn object(&self, name: &str, source: &str, header: &str, flags: &[&str]) -> Result<PathBuf> {
        let file_name = format!("{name}.o");
        let key = Key::of([&format!("object {} {flags:?}", self.toolchain.identity()), source, header]);
        if let Some(object) = self.cache.and_then(|cache| cache.get(key)) {
            return write(self.folder.path(), &file_name, &object);
        }
        write(self.folder.path(), "model.h", header.as_bytes())?;
        let source = write(self.folder.path(), &format!("{name}.c"), source.as_bytes())?;
        let path = self.folder.path().join(file_name);
        self.toolchain.compile(self.folder, &[&["-c"], flags].concat(), &source, &path)?;
        if let (Some(cache), Ok(object)) = (self.cache, fs::read(&path)) {
            cache.put(key, &[&object]);
        }
        Ok(path)
    }
}

fn write(folder: &Path, name: &str, content: &[u8]) -> Result<PathBuf> {
    let path = folder.join(name);
    fs::write(&path, content).map_err(tosac_runtime::Error::io(format!("write {}", path.display())))?;
    Ok(path)
}
