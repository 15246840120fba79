//! A model's pipelines and constants.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;

use super::Context;
use crate::Result;
use crate::driver::{Binding, Dispatch, Parts};

pub struct Pipelines {
    pub(super) context: Context,
    /// By kernel.
    pub kernels: BTreeMap<usize, Pipeline>,
    pub constants: Vec<wgpu::Buffer>,
}

pub struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

impl Pipelines {
    /// Drivers take most of a model's compile time, so all cores call them.
    pub(super) fn new(context: &Context, parts: &Parts) -> Result<Self> {
        let wanted: BTreeMap<usize, &Dispatch> = parts.dispatches.iter().map(|it| (it.kernel, it)).collect();
        let cores = thread::available_parallelism().map_or(1, usize::from).min(wanted.len());
        let pending = Mutex::new(wanted.into_values());
        let work = || -> Result<Vec<(usize, Pipeline)>> {
            let build = |it: &Dispatch| {
                Ok((it.kernel, context.attempt("compile a shader", || compile(context, parts, it))?))
            };
            std::iter::from_fn(|| pending.lock().ok()?.next()).map(build).collect()
        };
        let built: Result<Vec<_>> = thread::scope(|scope| {
            let helpers: Vec<_> =
                (1..cores).filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok()).collect();
            [work()]
                .into_iter()
                .chain(helpers.into_iter().map(|it| it.join().expect("a build thread panicked")))
                .collect()
        });
        let kernels = built?.into_iter().flatten().collect();
        let upload = |bytes: &&[u8]| {
            let buffer = context.storage(bytes.len())?;
            context.attempt("upload the weights", || context.queue.write_buffer(&buffer, 0, bytes))?;
            Ok(buffer)
        };
        let constants = parts.constants.iter().map(upload).collect::<Result<_>>()?;
        Ok(Self { context: context.clone(), kernels, constants })
    }
}

fn compile(Context { device, .. }: &Context, parts: &Parts, dispatch: &Dispatch) -> Pipeline {
    let label = Some(&*parts.names[dispatch.kernel]);
    let entry = |binding: &Binding| wgpu::BindGroupLayoutEntry {
        binding: binding.number as u32,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty: wgpu::BufferBindingType::Storage { read_only: !binding.writable },
            has_dynamic_offset: false,
            min_binding_size: None,
        },
        count: None,
    };
    let entries = &dispatch.bindings.iter().map(entry).collect::<Vec<_>>();
    let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries });
    let groups =
        wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };
    let source = wgpu::ShaderSource::Wgsl(
        [&*parts.sources.prelude, &parts.sources.kernels[dispatch.kernel]].concat().into(),
    );
    let checks = wgpu::ShaderRuntimeChecks { int_div_checks: true, ..wgpu::ShaderRuntimeChecks::unchecked() };
    // SAFETY: as on a CPU, generated kernels stay inside their tensors, and their loops have constant bounds.
    let module = unsafe {
        device.create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label, source }, checks)
    };
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&device.create_pipeline_layout(&groups)),
        module: &module,
        entry_point: None,
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    });
    Pipeline { pipeline, layout }
}
