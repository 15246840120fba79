//! Vulkan, Metal and DirectX 12, through wgpu.

mod instance;
mod module;

use std::sync::{Arc, LazyLock, OnceLock};

use tosac_codegen::KernelSources;
use tosac_target::{Gpu, Language};
use wgpu::{DeviceType, ErrorFilter, Features};

use crate::driver::{
    Binding, Class, Command, Description, Device, Dispatch, Found, MOST_BINDING_BYTES, Module, Opened, Parts,
    Slice,
};
use crate::{Error, Result};

pub fn find() -> Vec<Found> {
    static INSTANCE: LazyLock<wgpu::Instance> = LazyLock::new(|| {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        descriptor.flags = wgpu::InstanceFlags::empty();
        wgpu::Instance::new(descriptor.with_env())
    });
    let found = |adapter: wgpu::Adapter| {
        let info = adapter.get_info();
        let class = match info.device_type {
            DeviceType::DiscreteGpu => Class::Discrete,
            DeviceType::IntegratedGpu => Class::Integrated,
            DeviceType::Cpu => Class::Software,
            DeviceType::VirtualGpu | DeviceType::Other => Class::Other,
        };
        let driver = format!("{:?} {}", info.backend, info.driver_info).trim().to_owned();
        Found {
            description: Description { name: info.name, driver, class },
            open: Box::new(move || open(&adapter, class)),
        }
    };
    pollster::block_on(INSTANCE.enumerate_adapters(wgpu::Backends::PRIMARY)).into_iter().map(found).collect()
}

fn open(adapter: &wgpu::Adapter, class: Class) -> Result<Opened> {
    let limits = adapter.limits();
    let features = adapter.features() & (Features::SHADER_INT64 | Features::TIMESTAMP_QUERY);
    let descriptor = wgpu::DeviceDescriptor {
        required_features: features,
        required_limits: limits.clone(),
        ..Default::default()
    };
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))
        .map_err(|cause| Error::Driver { action: "open the adapter", cause: cause.to_string() })?;
    let lost = Arc::new(OnceLock::new());
    let note = Arc::clone(&lost);
    device.set_device_lost_callback(move |reason, message| {
        note.get_or_init(|| if message.is_empty() { format!("{reason:?}").to_lowercase() } else { message });
    });
    let context = Context { device, queue, lost };
    let bytes = |limit: u64| limit.min(MOST_BINDING_BYTES) as usize / 16 * 16;
    let gpu = Gpu {
        threads: limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x)
            as usize,
        shared_bytes: limits.max_compute_workgroup_storage_size as usize,
        groups: limits.max_compute_workgroups_per_dimension as usize,
        bindings: limits.max_storage_buffers_per_shader_stage as usize,
        binding_bytes: bytes(limits.max_storage_buffer_binding_size.min(limits.max_buffer_size)),
        buffer_bytes: bytes(limits.max_buffer_size),
        alignment: limits.min_storage_buffer_offset_alignment.max(16) as usize,
        int64: features.contains(Features::SHADER_INT64),
        fused_fma: context.fuses()?,
        busy_threads: match class {
            Class::Discrete => 32_768,
            Class::Integrated | Class::Other => 8192,
            Class::Software => 64,
        },
        fast_shared: class != Class::Software,
        ..Gpu::portable(Language::Wgsl)
    };
    Ok((gpu, Arc::new(context)))
}

#[derive(Clone)]
struct Context {
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// Why the device was lost.
    lost: Arc<OnceLock<String>>,
}

impl Context {
    fn alive(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |reason| Err(Error::Lost(reason.clone())))
    }

    /// Turns what wgpu reports during `work` on this thread into an error.
    fn attempt<T>(&self, action: &'static str, work: impl FnOnce() -> T) -> Result<T> {
        self.alive()?;
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let result = work();
        let errors: Vec<wgpu::Error> =
            scopes.into_iter().rev().filter_map(|it| pollster::block_on(it.pop())).collect();
        self.alive()?;
        match errors.first() {
            None => Ok(result),
            Some(wgpu::Error::OutOfMemory { .. }) => Err(Error::Memory(format!("it could not {action}"))),
            Some(error) => Err(Error::Driver { action, cause: error.to_string() }),
        }
    }

    fn buffer(&self, bytes: usize, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        let descriptor =
            wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation: false };
        self.attempt("allocate a buffer", || self.device.create_buffer(&descriptor)).map_err(|error| {
            match error {
                Error::Memory(_) => Error::Memory(format!("it could not allocate {bytes} bytes")),
                other => other,
            }
        })
    }

    fn storage(&self, bytes: usize) -> Result<wgpu::Buffer> {
        self.buffer(
            bytes,
            wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST,
        )
    }

    /// Whether `fma` rounds once, which WGSL leaves to the driver.
    fn fuses(&self) -> Result<bool> {
        let text = "@group(0) @binding(0) var<storage, read_write> p: array<f32>;\n\
                    @compute @workgroup_size(1) fn probe() { p[3] = fma(p[0], p[1], p[2]); }";
        let slice = Slice { buffer: 0, start: 0, bytes: 16 };
        let bindings = vec![Binding { number: 0, writable: true, slice }];
        let dispatches = &[Dispatch { kernel: 0, groups: 1, threads: 1, bindings }];
        let sources = &KernelSources { prelude: String::new(), kernels: vec![text.to_owned()] };
        let module =
            self.build(&Parts { sources, names: &["probe".to_owned()], dispatches, constants: Vec::new() })?;
        let (mut instance, mut fuses) = (module.instance(&[slice.bytes], dispatches)?, false);
        instance.write(slice, bytemuck::cast_slice(&[1.0 + f32::EPSILON, 1.0 - f32::EPSILON, -1.0, 0.0]))?;
        instance.submit(&[Command::Dispatch(0), Command::Read(slice)], false, &mut |_, bytes| {
            fuses = bytes[12..] == (-f32::EPSILON * f32::EPSILON).to_ne_bytes();
        })?;
        Ok(fuses)
    }
}

impl Device for Context {
    fn build(&self, parts: &Parts) -> Result<Box<dyn Module>> {
        Ok(Box::new(module::Pipelines::new(self, parts)?))
    }

    fn is_lost(&self) -> bool {
        self.alive().is_err()
    }

    fn destroy(&self) {
        self.device.destroy();
        let _ = self.device.poll(wgpu::PollType::wait_indefinitely());
    }
}
