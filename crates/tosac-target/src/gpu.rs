//! GPUs: what an adapter allows, and what its arithmetic can be trusted with.

use serde::Serialize;

use crate::Target;

/// The language that kernels are printed in, which also decides the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Language {
    Wgsl,
    OpenCl,
}

/// An adapter, as far as schedules care.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Gpu {
    pub language: Language,
    /// The most threads in a workgroup.
    pub threads: usize,
    /// The memory that a workgroup's threads share.
    pub shared_bytes: usize,
    /// The most workgroups in one dispatch.
    pub groups: usize,
    /// The most buffers that one kernel binds.
    pub bindings: usize,
    /// The most of a buffer that one binding covers.
    pub binding_bytes: usize,
    /// The largest buffer.
    pub buffer_bytes: usize,
    /// Where a binding may start: a power of two, at least 16.
    pub alignment: usize,
    /// Whether shaders may use 64-bit integers.
    pub int64: bool,
    /// Whether comparisons, division and square roots follow IEEE 754.
    pub ieee: bool,
    /// Whether the language's `fma` rounds once.
    pub fused_fma: bool,
    /// About how many threads keep the whole device busy.
    pub busy_threads: usize,
    /// Whether shared memory is faster than a cache, so that operands are worth copying to it.
    pub fast_shared: bool,
}

impl Gpu {
    /// What every adapter of WebGPU's default tier offers.
    pub fn portable(language: Language) -> Self {
        Self {
            language,
            threads: 256,
            shared_bytes: 16 << 10,
            groups: 65_535,
            bindings: 8,
            binding_bytes: 128 << 20,
            buffer_bytes: 256 << 20,
            alignment: 256,
            int64: false,
            ieee: false,
            fused_fma: language == Language::OpenCl,
            busy_threads: 8192,
            fast_shared: true,
        }
    }

    /// One thread with IEEE arithmetic. Its kernels are plain loops, which a CPU can run.
    pub fn serial(&self) -> Self {
        Self { threads: 1, shared_bytes: 0, ieee: true, busy_threads: 1, fast_shared: false, ..self.clone() }
    }

    /// Applies settings such as `int64=0,threads=64`. None can ask for more than the adapter has.
    pub fn restricted(mut self, settings: &str) -> Result<Self, String> {
        for setting in settings.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            let parsed = setting.split_once('=').and_then(|(name, value)| Some((name, value.parse().ok()?)));
            let (name, value): (&str, usize) =
                parsed.ok_or_else(|| format!("the GPU limit {setting:?} is not NAME=NUMBER"))?;
            let lower = |limit: &mut usize, least: usize| {
                *limit = value.min(*limit);
                (value >= least).then_some(()).ok_or(format!("the GPU limit {name} must be at least {least}"))
            };
            match name {
                "threads" => lower(&mut self.threads, 1)?,
                "shared_bytes" => lower(&mut self.shared_bytes, 0)?,
                "groups" => lower(&mut self.groups, 1)?,
                "bindings" => lower(&mut self.bindings, 1)?,
                "binding_bytes" => lower(&mut self.binding_bytes, 1024)?,
                "buffer_bytes" => lower(&mut self.buffer_bytes, 1024)?,
                "int64" => self.int64 &= value != 0,
                "ieee" => self.ieee &= value != 0,
                "busy_threads" => self.busy_threads = value.clamp(1, 1 << 24),
                "fast_shared" => self.fast_shared = value != 0,
                _ => {
                    return Err(format!(
                        "there is no GPU limit {name:?}; they are threads, shared_bytes, groups, bindings, \
                         binding_bytes, buffer_bytes, int64, ieee, busy_threads and fast_shared"
                    ));
                }
            }
        }
        Ok(Self { binding_bytes: self.binding_bytes.min(self.buffer_bytes) / 16 * 16, ..self })
    }
}

impl Target {
    /// The GPU targets, with portable limits. They run no C, so [`Self::all`] leaves them out.
    pub fn gpus() -> [Self; 2] {
        [Language::Wgsl, Language::OpenCl].map(|language| Self::on(Gpu::portable(language)))
    }

    /// The target for one adapter. Each of its threads is a scalar processor.
    pub fn on(gpu: Gpu) -> Self {
        let name = match gpu.language {
            Language::Wgsl => "gpu",
            Language::OpenCl => "opencl",
        };
        Self { name: name.to_owned(), gpu: Some(gpu), ..Self::generic() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_only_fall() {
        let gpu = Gpu::portable(Language::Wgsl);
        let lowered = gpu.clone().restricted("threads=32, groups=1000000,int64=1").unwrap();
        assert_eq!(lowered, Gpu { threads: 32, ..gpu.clone() });
        for (settings, named) in [("threads=0", "at least 1"), ("speed=9", "\"speed\""), ("int64", "NAME=")] {
            assert!(gpu.clone().restricted(settings).unwrap_err().contains(named), "{settings}");
        }
    }
}
