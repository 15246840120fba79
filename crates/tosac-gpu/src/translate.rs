//! WGSL as SPIR-V and as Metal's language, through naga.

use naga::back::{msl, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

use crate::{Error, Result};

/// Where a Metal kernel takes the sizes of its arrays. It never reads them.
const SIZES_SLOT: u8 = 30;

fn failed(cause: impl std::fmt::Debug) -> Error {
    Error::Driver { action: "translate a shader", cause: format!("{cause:?}") }
}

fn parse(text: &str) -> Result<(naga::Module, ModuleInfo)> {
    let module = naga::front::wgsl::parse_str(text).map_err(failed)?;
    let info =
        Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).map_err(failed)?;
    Ok((module, info))
}

/// For Vulkan 1.3, which has packed dot products.
pub fn spirv(text: &str) -> Result<Vec<u8>> {
    let (module, info) = parse(text)?;
    let options = spv::Options {
        lang_version: (1, 6),
        flags: spv::WriterFlags::empty(),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        ..spv::Options::default()
    };
    Ok(spv::write_vec(&module, &info, &options, None)
        .map_err(failed)?
        .into_iter()
        .flat_map(u32::to_le_bytes)
        .collect())
}

/// A binding's number is its buffer's index.
pub fn msl(text: &str) -> Result<Vec<u8>> {
    let (module, info) = parse(text)?;
    let bind = |(_, global): (_, &naga::GlobalVariable)| {
        let binding = global.binding?;
        let mutable = matches!(global.space, naga::AddressSpace::Storage { access } if access.contains(naga::StorageAccess::STORE));
        Some((
            binding,
            msl::BindTarget { buffer: Some(binding.binding as u8), mutable, ..Default::default() },
        ))
    };
    let resources = module.global_variables.iter().filter_map(bind).collect();
    let resources =
        msl::EntryPointResources { resources, immediates_buffer: None, sizes_buffer: Some(SIZES_SLOT) };
    let options = msl::Options {
        lang_version: (2, 1),
        per_entry_point_map: [(module.entry_points[0].name.clone(), resources)].into(),
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: false,
        ..msl::Options::default()
    };
    let (text, translation) =
        msl::write_string(&module, &info, &options, &Default::default()).map_err(failed)?;
    translation.entry_point_names.into_iter().try_for_each(|name| name.map(drop)).map_err(failed)?;
    Ok(text.into_bytes())
}
