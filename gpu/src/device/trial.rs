//! A test of the driver, before anything is entrusted to it.

use tenon_runtime::device::{Device, DeviceLaunch, Dispatch, Shader};
use tenon_runtime::kernel::Storage;
use tenon_runtime::{Formula, RunError};

use super::Opened;

/// Some software drivers end every loop after 65,535 turns, and say nothing.
const TURNS: i32 = 70_000;

const SOURCE: &str = "
@group(0) @binding(0) var<storage, read_write> result: array<u32>;
@group(1) @binding(0) var<uniform> launch: vec4<i32>;

@compute @workgroup_size(1)
fn main() {
    var state = 0u;
    for (var turn = 0i; turn < launch.z; turn++) {
        state = state * 5u + 1u;
    }
    result[0] = state;
}";

pub(super) fn run(device: &Opened) -> Result<(), String> {
    let expected = (0..TURNS).fold(0u32, |state, _| state.wrapping_mul(5).wrapping_add(1));
    match outcome(device).map_err(|fault| fault.to_string())? == expected.to_le_bytes() {
        true => Ok(()),
        false => Err("its driver ends long loops early, which would give wrong results; update it"
            .to_owned()),
    }
}

fn outcome(device: &Opened) -> Result<Vec<u8>, RunError> {
    let shader = device.compile(&Shader {
        source: SOURCE.to_owned(),
        dispatches: vec![Dispatch { entry: "main".to_owned(), workgroups: Formula::Number(1) }],
        buffers: vec![Storage { name: "result".to_owned(), shape: Vec::new(), element_bytes: 4 }],
        outputs: 1,
        ..Shader::default()
    })?;
    let (buffer, mut queue, mut result) = (device.allocate(4)?, device.queue()?, Vec::new());
    let launch = DeviceLaunch { sizes: vec![4], parameters: vec![TURNS], workgroups: vec![1] };
    queue.launch(&shader, std::slice::from_ref(&buffer), &launch, 0);
    queue.finish(&[(buffer, 4)], None, &mut |bytes| {
        result = bytes.to_vec();
        Ok(())
    })?;
    Ok(result)
}
