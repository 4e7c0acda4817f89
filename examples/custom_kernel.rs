//! Writes a blur as two tensor expressions, schedules them as one kernel, and runs that on pictures
//! of two sizes.

use tenon::te::{self, Computation, Kernel, Schedule};
use tenon::{Array, DType, Options, named};

/// Run with `cargo run --example custom_kernel`.
pub fn main() -> Result<(), tenon::Error> {
    // What: the mean of each 3 by 3 window, summed along the rows and then down the columns.
    let (height, width) = (named("height"), named("width"));
    let picture = te::placeholder("picture", [&height + 2, &width + 2], DType::F32);
    let across = te::compute("across", [&height + 2, width.clone()], DType::F32, |i| {
        let pixel = |right: i64| picture.read([&i[0], &(&i[1] + right)]);
        pixel(0) + pixel(1) + pixel(2)
    });
    let blurred = te::compute("blurred", [height, width], DType::F32, |i| {
        let sum = |down: i64| across.read([&(&i[0] + down), &i[1]]);
        (sum(0) + sum(1) + sum(2)) / 9.0
    });

    // How: each thread takes a band of rows, whose sums stay in its cache.
    let mut schedule = Schedule::new(&Computation::new(&[picture], &[blurred]))?;
    schedule.stage("blurred").split("i0", 16)?.parallel("i0o")?.vectorize("i1")?;
    schedule.stage("across").compute_at("blurred", "i0o")?.vectorize("i1")?;
    // An illegal step says why it is, and changes nothing.
    println!("{}", schedule.stage("across").parallel("i0").unwrap_err());

    let kernel = Kernel::compile(&schedule, &Options::new())?;
    println!("{}", kernel.loops());
    println!("{} lines of assembly", kernel.assembly()?.lines().count());
    for side in [3, 50] {
        // A blur leaves an even slope as it is.
        let slope = Array::from_fn(DType::F32, &[side, side], |at| (at as f32).into())?;
        let result = &kernel.run(&[slope])?[0];
        assert_eq!(result.shape(), [side - 2, side - 2]);
        assert_eq!(result.elements::<f32>()?[0], (side + 1) as f32);
        assert_eq!(result.elements::<f32>()?[result.len() - 1], (side * side - side - 2) as f32);
    }
    Ok(())
}
