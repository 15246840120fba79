//! Language models, for `tosac.Generator`.

use std::path::PathBuf;

use numpy::PyArray1;
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use tosac_generate::{Error, Message, Settings, Stop};

use crate::loading::Options;
use crate::{python_error, value_error};

fn raised(error: Error) -> PyErr {
    match error {
        Error::Model(error) => python_error(error),
        Error::Io(message) => PyOSError::new_err(message),
        Error::Folder(_) | Error::Input(_) => value_error(error),
    }
}

/// Text, tokens, or pairs of a role and its content.
#[derive(FromPyObject)]
enum Prompt {
    Text(String),
    Tokens(Vec<u32>),
    Chat(Vec<(String, String)>),
}

impl Prompt {
    fn lend<T>(self, to: impl FnOnce(tosac_generate::Prompt) -> Result<T, Error>) -> PyResult<T> {
        match self {
            Self::Text(text) => to(tosac_generate::Prompt::Text(&text)),
            Self::Tokens(tokens) => to(tosac_generate::Prompt::Tokens(&tokens)),
            Self::Chat(pairs) => {
                let messages: Vec<_> =
                    pairs.into_iter().map(|(role, content)| Message { role, content }).collect();
                to(tosac_generate::Prompt::Chat(&messages))
            }
        }
        .map_err(raised)
    }
}

#[pyclass(frozen, module = "tosac._native")]
pub struct Generator(tosac_generate::Generator);

#[pymethods]
impl Generator {
    #[new]
    fn new(py: Python, folder: PathBuf, options: &Options, context: Option<usize>) -> PyResult<Self> {
        py.detach(|| tosac_generate::Generator::load(&folder, &options.options, context))
            .map(Self)
            .map_err(raised)
    }

    fn context(&self) -> usize {
        self.0.context()
    }

    fn has_chat_template(&self) -> bool {
        self.0.has_chat_template()
    }

    fn logits<'py>(&self, py: Python<'py>, prompt: Prompt) -> PyResult<Bound<'py, PyArray1<f32>>> {
        Ok(PyArray1::from_vec(py, py.detach(|| prompt.lend(|prompt| self.0.logits(prompt)))?))
    }

    /// `sampling` is the temperature, top-k, top-p and the seed.
    fn reply(
        &self,
        py: Python,
        prompt: Prompt,
        max_tokens: Option<usize>,
        sampling: (f64, Option<usize>, f64, Option<u64>),
    ) -> PyResult<Reply> {
        let (temperature, top_k, top_p, seed) = sampling;
        let settings = Settings { max_tokens, temperature, top_k, top_p, seed };
        py.detach(|| prompt.lend(|prompt| self.0.reply(prompt, &settings))).map(Reply)
    }
}

#[pyclass(module = "tosac._native")]
pub struct Reply(tosac_generate::Reply);

#[pymethods]
impl Reply {
    /// The next piece of text, or `None` at the end.
    fn piece(&mut self, py: Python) -> PyResult<Option<String>> {
        py.detach(|| self.0.next()).transpose().map_err(raised)
    }

    fn prompt_tokens(&self) -> Vec<u32> {
        self.0.prompt_tokens().to_vec()
    }

    fn tokens(&self) -> Vec<u32> {
        self.0.tokens().to_vec()
    }

    fn seed(&self) -> u64 {
        self.0.seed()
    }

    fn stop(&self) -> Option<&'static str> {
        self.0.stop().map(Stop::name)
    }
}
