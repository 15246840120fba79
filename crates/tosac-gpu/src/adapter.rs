//! Finding and opening adapters.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use tosac_target::{Gpu, Language};

use crate::driver::{Description, Device, Found};
use crate::{Error, Result};

/// An open device, which every model on it shares.
#[derive(Clone)]
pub struct Adapter {
    pub description: Description,
    pub gpu: Gpu,
    pub(crate) device: Arc<dyn Device>,
}

/// The process that first called a driver. A child of its `fork` has the drivers' state but not their threads.
static OWNER: OnceLock<u32> = OnceLock::new();

pub(crate) fn check_process() -> Result<()> {
    (*OWNER.get_or_init(std::process::id) == std::process::id()).then_some(()).ok_or(Error::Forked)
}

#[cfg(feature = "drivers")]
fn listed(language: Language) -> Result<Vec<Found>> {
    match language {
        Language::Wgsl => Ok(crate::webgpu::find()),
        Language::OpenCl => Ok(crate::opencl::find()),
    }
}

#[cfg(not(feature = "drivers"))]
fn listed(_: Language) -> Result<Vec<Found>> {
    Err(Error::NotBuilt)
}

/// Never empty.
fn find(language: Language) -> Result<Vec<Found>> {
    check_process()?;
    let mut found = listed(language)?;
    found.sort_by_key(|found| found.description.class);
    let advice = match language {
        _ if !found.is_empty() => return Ok(found),
        Language::Wgsl => {
            "no Vulkan, Metal or DirectX 12 adapter was found; install the GPU's driver, or mesa-vulkan-drivers"
        }
        Language::OpenCl => "no OpenCL device was found; install the GPU's driver, or pocl-opencl-icd",
    };
    Err(Error::NoAdapter(advice.to_owned()))
}

/// The adapters of one language, the default first. Having none is an error that says what to install.
pub fn adapters(language: Language) -> Result<Vec<Description>> {
    Ok(find(language)?.into_iter().map(|found| found.description).collect())
}

/// `choice` is a position in the list or, failing that, part of a description.
fn pick(all: &[&Description], choice: &str) -> Result<usize> {
    let named = |it: &&Description| it.to_string().to_lowercase().contains(&choice.to_lowercase());
    let numbered = choice.parse().ok().filter(|&number: &usize| number < 10.max(all.len()));
    numbered.or_else(|| all.iter().position(named)).filter(|&number| number < all.len()).ok_or_else(|| {
        let lines: Vec<String> =
            all.iter().enumerate().map(|(number, it)| format!("\n  {number}: {it}")).collect();
        Error::NoAdapter(format!("no adapter matches {choice:?}; there are:{}", lines.concat()))
    })
}

impl Adapter {
    /// Opens the adapter that `choice` picks, or the default one. It stays open until it is lost.
    pub fn open(language: Language, choice: Option<&str>) -> Result<Self> {
        static OPEN: Mutex<Vec<(Language, String, Adapter)>> = Mutex::new(Vec::new());
        check_process()?;
        let (mut open, choice) = (OPEN.lock().unwrap_or_else(PoisonError::into_inner), choice.unwrap_or("0"));
        open.retain(|(.., adapter)| !adapter.device.is_lost());
        if let Some((.., adapter)) = open.iter().find(|known| (known.0, &*known.1) == (language, choice)) {
            return Ok(adapter.clone());
        }
        let mut all = find(language)?;
        let found = all.swap_remove(pick(&all.iter().map(|it| &it.description).collect::<Vec<_>>(), choice)?);
        let (gpu, device) = (found.open)()?;
        let adapter = Self { description: found.description, gpu, device };
        open.push((language, choice.to_owned(), adapter.clone()));
        Ok(adapter)
    }

    /// Loses the device on purpose, to test what follows. OpenCL has no way to do that.
    pub fn destroy(&self) {
        self.device.destroy();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::Class;

    #[test]
    fn an_adapter_is_picked_by_number_or_by_name() {
        let describe =
            |name: &str| Description { name: name.into(), driver: "Vulkan".into(), class: Class::Other };
        let (first, second) = (describe("Radeon 7900"), describe("GeForce 4090"));
        let picked = |choice| pick(&[&first, &second], choice).map_err(|error| error.to_string());
        assert_eq!(["0", "1", "geforce", "4090"].map(picked), [0, 1, 1, 1].map(Ok));
        assert!(picked("4").unwrap_err().contains("1: GeForce 4090 (Vulkan; other)"));
    }
}
