//! ttperf's positional arguments, operator settings and defaults file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tosac_track::text;
use yaml_rust2::{Yaml, YamlLoader};

const DEFAULTS_FILE: &str = ".ttperf.yaml";
const MOST_DEFAULTS_BYTES: usize = 4096;

/// What to profile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A path or a node id, for pytest.
    Test(String),
    /// An operator's name, in lower case.
    Operator(String),
}

impl Subject {
    /// Reads `[NAME] [pytest] SUBJECT`, in any order, into the subject and the profile's name.
    pub fn from_words(words: &[String]) -> Result<(Subject, String)> {
        let is_test = |word: &&str| word.ends_with(".py") || word.contains("::") || Path::new(word).exists();
        let words = words.iter().map(String::as_str).filter(|word| !word.eq_ignore_ascii_case("pytest"));
        let (tests, mut others): (Vec<&str>, Vec<&str>) = words.partition(is_test);
        let subject = match tests[..] {
            [test] => {
                ensure!(!test.starts_with('-'), "{test:?} looks like an option; write ./{test}");
                Subject::Test(test.to_owned())
            }
            [] => {
                ensure!(!others.is_empty(), "name a test or an operator to profile");
                let known = others.iter().rposition(|word| tosac_ops::find(&word.to_lowercase()).is_ok());
                Subject::Operator(others.remove(known.unwrap_or(others.len() - 1)).to_lowercase())
            }
            _ => bail!("{tests:?} all look like tests; give one"),
        };
        ensure!(others.len() <= 1, "{others:?} would all be the profile's name; give one");
        let name = match (others.first(), &subject) {
            (Some(name), _) => (*name).to_owned(),
            (None, Subject::Operator(operator)) => format!("test_{operator}"),
            (None, Subject::Test(test)) => match test.rsplit_once("::") {
                Some((_, last)) => last.to_owned(),
                None => {
                    Path::new(test).file_stem().map_or("profile".into(), |stem| stem.display().to_string())
                }
            },
        };
        Ok((subject, name))
    }
}

/// Settings as the user wrote them, in flags or in the defaults file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub shape: Option<String>,
    pub dtype: Option<String>,
    pub layout: Option<String>,
    pub memory_config: Option<String>,
    pub output_dir: Option<PathBuf>,
}

impl Settings {
    /// From `.ttperf.yaml` in the working directory, or else in the home directory.
    pub fn defaults() -> Result<Settings> {
        let home = std::env::home_dir().map(|home| home.join(DEFAULTS_FILE));
        let Some(path) = [Some(DEFAULTS_FILE.into()), home].into_iter().flatten().find(|path| path.is_file())
        else {
            return Ok(Settings::default());
        };
        let read = || Settings::parse(&text::read(&path)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(text: &str) -> Result<Settings> {
        // Aliases could expand a small file without bound.
        let uses_alias = text.lines().any(|line| line.split('#').next().unwrap_or("").contains('*'));
        ensure!(text.len() <= MOST_DEFAULTS_BYTES, "it is longer than {MOST_DEFAULTS_BYTES} bytes");
        ensure!(!(uses_alias && text.contains('&')), "YAML aliases are not read; write the values out");
        let mut settings = Settings::default();
        let entries = match YamlLoader::load_from_str(text)?.into_iter().next() {
            None | Some(Yaml::Null | Yaml::BadValue) => return Ok(settings),
            Some(Yaml::Hash(entries)) => entries,
            Some(_) => bail!("expected lines such as `shape: 1,1,32,32`"),
        };
        for (key, value) in entries.iter().filter(|(_, value)| !value.is_null()) {
            let key = key.as_str().unwrap_or_default();
            let value = Some(scalar_text(value).with_context(|| format!("{key} has no plain value"))?);
            match key.to_lowercase().replace('-', "_").as_str() {
                "shape" => settings.shape = value,
                "dtype" => settings.dtype = value,
                "layout" => settings.layout = value,
                "memory_config" => settings.memory_config = value,
                "output_dir" => settings.output_dir = value.map(PathBuf::from),
                _ => bail!(
                    "unknown key {key:?}; the keys are shape, dtype, layout, memory_config and output_dir"
                ),
            }
        }
        Ok(settings)
    }

    /// These settings, with what they lack taken from `defaults`.
    pub fn or(self, defaults: Settings) -> Settings {
        Settings {
            shape: self.shape.or(defaults.shape),
            dtype: self.dtype.or(defaults.dtype),
            layout: self.layout.or(defaults.layout),
            memory_config: self.memory_config.or(defaults.memory_config),
            output_dir: self.output_dir.or(defaults.output_dir),
        }
    }

    /// Whether any setting of an operator's tensors is given.
    pub fn is_custom(&self) -> bool {
        [&self.shape, &self.dtype, &self.layout, &self.memory_config].iter().any(|setting| setting.is_some())
    }

    /// Checks the settings, and fills in ttperf's defaults for `operator`.
    pub fn tensors(&self, operator: &str) -> Result<Tensors> {
        let shape = crate::sweep::parse_shape(self.shape.as_deref().unwrap_or("1,1,32,32"))?;
        let dtype = tosac_ops::parse_dtype(self.dtype.as_deref().unwrap_or("bf16"))?;
        let is_forced = operator.starts_with("bitwise_") && dtype.is_float();
        let lower = |setting: &Option<String>| setting.as_deref().map(str::to_lowercase);
        let layout = match lower(&self.layout).as_deref() {
            None | Some("tile") => "tile",
            Some("row_major" | "rm" | "rowmajor") => "row_major",
            Some(other) => bail!("unknown layout {other:?}; expected tile or row_major"),
        };
        let memory_config = match lower(&self.memory_config).as_deref() {
            None | Some("dram" | "dram_interleaved") => "dram",
            Some("l1" | "l1_memory") => "l1",
            Some(other) => bail!("unknown memory configuration {other:?}; expected dram or l1"),
        };
        Ok(Tensors {
            shape,
            dtype: if is_forced { tosac_ir::DType::I32 } else { dtype },
            layout,
            memory_config,
        })
    }
}

fn scalar_text(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
        Yaml::Integer(number) => Some(number.to_string()),
        Yaml::Array(items) => Some(items.iter().map(scalar_text).collect::<Option<Vec<_>>>()?.join(",")),
        _ => None,
    }
}

/// The operands of a named operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensors {
    pub shape: Vec<usize>,
    pub dtype: tosac_ir::DType,
    pub layout: &'static str,
    pub memory_config: &'static str,
}

impl Tensors {
    /// Each setting's name and value, as ttperf spells them.
    pub(super) fn spelled(&self) -> [(&'static str, String); 4] {
        let extents: Vec<String> = self.shape.iter().map(usize::to_string).collect();
        let dtype = self.dtype.name().replace('f', "float").replace('i', "int").replace('u', "uint");
        [
            ("shape", format!("({})", extents.join(", "))),
            ("dtype", dtype),
            ("layout", self.layout.to_owned()),
            ("memory_config", self.memory_config.to_owned()),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Result<(Subject, String)> {
        Subject::from_words(&line.split(' ').map(str::to_owned).collect::<Vec<_>>())
    }

    #[test]
    fn positionals_come_in_any_order() {
        let test = |text: &str| Subject::Test(text.into());
        assert_eq!(words("t/test_a.py").unwrap(), (test("t/test_a.py"), "test_a".into()));
        assert_eq!(words("a.py::T::test_b").unwrap(), (test("a.py::T::test_b"), "test_b".into()));
        assert_eq!(words("mine pytest a.py").unwrap(), (test("a.py"), "mine".into()));
        assert_eq!(words("ADD mine").unwrap(), (Subject::Operator("add".into()), "mine".into()));
        assert_eq!(words("mine exp_bw").unwrap(), (Subject::Operator("exp_bw".into()), "mine".into()));
        assert!(words("a.py b.py").is_err() && words("x y a.py").is_err() && words("pytest").is_err());
    }

    #[test]
    fn flags_win_over_the_defaults_file() {
        let file =
            Settings::parse("# mine\r\nshape: [2, 64]\r\ndtype: fp32\r\nmemory_config: 'L1'\r\n").unwrap();
        let settings = Settings { dtype: Some("bf16".into()), ..Settings::default() }.or(file);
        let values = |operator| settings.tensors(operator).unwrap().spelled().map(|(_, value)| value);
        assert_eq!(values("add"), ["(2, 64)", "bfloat16", "tile", "l1"]);
        assert_eq!(values("bitwise_and")[1], "int32");
        assert!(Settings::parse("shap: 1,2").unwrap_err().to_string().contains("\"shap\""));
    }
}
