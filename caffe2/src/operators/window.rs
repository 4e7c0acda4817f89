//! Convolutions, pools and padding, which share their arguments.

use tenon_onnx::proto::AttributeProto;

use super::row::prelude::*;

const KERNEL: &str = "kernel kernels kernel_h kernel_w";
const STRIDE: &str = "stride strides stride_h stride_w";
const DILATION: &str = "dilation dilations dilation_h dilation_w";
const ADJUSTMENT: &str = "adj adjs adj_h adj_w";
const PAD: &str = "pad pads pad_t pad_l pad_b pad_r";

/// The `count` numbers that one of these families of arguments gives: as one number for all, as a
/// list, or by sides.
fn numbers(c: &Call, family: &str, count: i64) -> Option<Vec<i64>> {
    let names: Vec<&str> = family.split(' ').collect();
    let (single, list, sides) = (names[0], names[1], &names[2..]);
    let by_sides: Vec<i64> = sides.iter().filter_map(|side| c.int(side)).collect();
    let is_whole = by_sides.is_empty() || by_sides.len() == sides.len();
    c.require(
        is_whole,
        format_args!("it has some of {sides:?}, which Caffe2 ignores without the rest"),
    );
    let repeated = c.int(single).map(|value| vec![value; count.max(0) as usize]);
    let mut forms = [repeated, c.ints(list), Some(by_sides)]
        .into_iter()
        .flatten()
        .filter(|own| !own.is_empty());
    let values = forms.next()?;
    c.require(
        forms.all(|other| other == values),
        format_args!("it states its {list} twice, differently"),
    );
    let is_valid =
        values.len() as i64 == count && values.iter().all(|&own| (0..1 << 31).contains(&own));
    c.require(
        is_valid,
        format_args!(
            "its {list} are {values:?}, but its input needs {count}, none negative or huge"
        ),
    );
    is_valid.then_some(values)
}

/// The values of `legacy_pad`.
#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Stated,
    Valid,
    Same,
    /// The number of windows is rounded up, as Caffe's pools did.
    Caffe,
}

/// A window over the spatial axes of an image whose channels come first.
struct Window {
    kernel: Vec<i64>,
    strides: Vec<i64>,
    /// Those before each axis, and then those after.
    pads: Vec<i64>,
    padding: Padding,
}

impl Window {
    /// A `filter` has the kernel's size, if that is not stated.
    fn of(c: &Call, image: Blob, filter: Option<Blob>) -> Self {
        let axes = (image.rank() - 2).max(1);
        c.require(image.rank() > 2, format_args!("{} has no spatial axis", image.ty()));
        let of_filter = || (0..axes).map(|axis| filter?.extent(axis + 2)).collect();
        let kernel: Option<Vec<i64>> = numbers(c, KERNEL, axes).or_else(of_filter);
        c.require(kernel.is_some(), "its argument \"kernel\" is missing");
        let all = |value: i64, count: i64| vec![value; count as usize];
        let strides = numbers(c, STRIDE, axes).unwrap_or(all(1, axes));
        let pads = numbers(c, PAD, 2 * axes).unwrap_or(all(0, 2 * axes));
        let padding = match c.int("legacy_pad").unwrap_or(0) {
            0 => Padding::Stated,
            1 => Padding::Valid,
            2 => Padding::Same,
            3 if filter.is_none() => Padding::Caffe,
            other => {
                c.fail(format!("its \"legacy_pad\" cannot be {other}"));
                Padding::Stated
            }
        };
        let is_implied = matches!(padding, Padding::Valid | Padding::Same);
        c.require(
            !is_implied || pads.iter().all(|&pad| pad == 0),
            "it has both pads and a \"legacy_pad\"",
        );
        Self { kernel: kernel.unwrap_or(all(1, axes)), strides, pads, padding }
    }

    fn attributes(&self) -> Vec<AttributeProto> {
        let mut pads = self.pads.clone();
        if self.padding == Padding::Caffe {
            for (axis, (kernel, stride)) in self.kernel.iter().zip(&self.strides).enumerate() {
                // Room for a partial last window. With padding, that must start inside the image.
                let rounded_up = pads[axis] + stride - 1;
                pads[self.kernel.len() + axis] =
                    if pads[axis] > 0 { rounded_up.min(kernel - 1) } else { rounded_up };
            }
        }
        let padding = if self.padding == Padding::Same {
            text("auto_pad", "SAME_UPPER")
        } else {
            ints("pads", pads)
        };
        vec![
            ints("kernel_shape", self.kernel.clone()),
            ints("strides", self.strides.clone()),
            padding,
        ]
    }

    fn may_be_empty(&self, image: Blob) -> bool {
        let is_too_padded =
            self.pads.iter().zip(self.kernel.iter().cycle()).any(|(pad, kernel)| pad >= kernel);
        let overshoots = |axis: usize| {
            let (kernel, stride) = (self.kernel[axis], self.strides[axis]);
            let starts_outside = |extent: i64| (extent - 1) % stride >= kernel;
            self.pads[axis] == 0
                && 0 < kernel
                && kernel < stride
                && image.extent(axis as i64 + 2).is_none_or(starts_outside)
        };
        is_too_padded || self.padding == Padding::Caffe && (0..self.kernel.len()).any(overshoots)
    }

    /// Where the stride is well above the kernel, `SAME` padding is negative. Caffe2 then crops.
    fn cropped<'g>(&self, c: &Call<'g>, image: Blob<'g>) -> Blob<'g> {
        let axes = self.kernel.iter().zip(&self.strides).zip(2..);
        let sparse = axes.filter(|((kernel, stride), _)| {
            self.padding == Padding::Same && **stride >= *kernel + 2
        });
        sparse.fold(image, |image, ((kernel, stride), axis)| {
            let extent = image.size(axis..axis + 1);
            let surplus = extent - (((extent + (stride - 1)) / *stride - 1) * *stride + *kernel);
            image.node("Slice", &[surplus.binary("Max", 0) / 2, extent, c.list([axis])], [])
        })
    }
}

/// The filter, and the bias if there is one.
fn parameters<'g>(c: &Call<'g>) -> Vec<Blob<'g>> {
    [c.channels_first(c.input(1))].into_iter().chain(c.optional(2)).collect()
}

fn convolve<'g>(
    c: &Call<'g>,
    operator: &str,
    x: Blob<'g>,
    parameters: &[Blob<'g>],
    mut attributes: Vec<AttributeProto>,
) -> Blob<'g> {
    attributes.push(int("group", c.count("group").unwrap_or(1)));
    let y = x.node(operator, parameters, attributes);
    parameters[1..].iter().for_each(|&bias| _ = c.one_for_each("channels", y.extent(1), bias));
    c.own_order(y)
}

pub(super) fn conv<'g>(c: &Call<'g>) -> Blob<'g> {
    let (x, parameters) = (c.channels_first(c.input(0)), parameters(c));
    let window = Window::of(c, x, Some(parameters[0]));
    let mut attributes = window.attributes();
    attributes.extend(numbers(c, DILATION, x.rank() - 2).map(|own| ints("dilations", own)));
    convolve(c, "Conv", window.cropped(c, x), &parameters, attributes)
}

fn conv_transpose<'g>(c: &Call<'g>) -> Blob<'g> {
    let (x, parameters) = (c.channels_first(c.input(0)), parameters(c));
    // Here both `VALID` and `SAME` mean no padding.
    let window = Window { padding: Padding::Stated, ..Window::of(c, x, Some(parameters[0])) };
    let mut attributes = window.attributes();
    let adjustments = numbers(c, ADJUSTMENT, x.rank() - 2);
    let is_valid =
        adjustments.iter().flatten().zip(&window.strides).all(|(own, stride)| own < stride);
    c.require(is_valid, "its \"adj\" must be less than its stride");
    attributes.extend(adjustments.map(|own| ints("output_padding", own)));
    convolve(c, "ConvTranspose", x, &parameters, attributes)
}

/// Whether a family of arguments is absent, or has only this value.
fn is_all(c: &Call, family: &str, count: i64, value: i64) -> bool {
    numbers(c, family, count).is_none_or(|own| own.iter().all(|&own| own == value))
}

/// Applies `pool` to an image whose channels come first, with its window unless that is all of it.
fn pooled<'g>(c: &Call<'g>, pool: impl FnOnce(Blob<'g>, Option<Window>) -> Blob<'g>) -> Blob<'g> {
    let x = c.channels_first(c.input(0));
    let axes = x.rank() - 2;
    c.require(is_all(c, DILATION, axes, 1), "a pool cannot be dilated");
    if c.flag("global_pooling") {
        let is_plain = is_all(c, STRIDE, axes, 1) && is_all(c, PAD, 2 * axes, 0);
        c.require(is_plain, "a global pool can have no stride and no padding");
        return c.own_order(pool(x, None));
    }
    let window = Window::of(c, x, None);
    c.require(!window.may_be_empty(x), "one of its windows may hold nothing but padding");
    c.own_order(pool(window.cropped(c, x), Some(window)))
}

pub(super) fn max_pool<'g>(c: &Call<'g>) -> Blob<'g> {
    pooled(c, |x, window| match window {
        Some(window) => x.node("MaxPool", &[], window.attributes()),
        None => x.unary("GlobalMaxPool"),
    })
}

fn mean<'g>(x: Blob<'g>, window: &Window, counts_padding: bool) -> Blob<'g> {
    x.node(
        "AveragePool",
        &[],
        [window.attributes(), vec![int("count_include_pad", counts_padding)]].concat(),
    )
}

pub(super) fn average_pool<'g>(c: &Call<'g>, counts_padding: bool) -> Blob<'g> {
    pooled(c, |x, window| match window {
        Some(window) => mean(x, &window, counts_padding),
        None => x.unary("GlobalAveragePool"),
    })
}

/// Unlike ONNX's, its `p` is a float.
fn lp_pool<'g>(c: &Call<'g>) -> Blob<'g> {
    let order = c.float_or("p", 2.0);
    pooled(c, |x, window| {
        let powers = x.unary("Abs").binary("Pow", order);
        let sums = match window {
            Some(window) => {
                mean(powers, &window, true)
                    * window.kernel.iter().map(|&own| own as f32).product::<f32>()
            }
            None => powers.reduce("ReduceSum", 2..x.rank(), true),
        };
        sums.binary("Pow", order.recip())
    })
}

fn pad_image<'g>(c: &Call<'g>) -> Blob<'g> {
    let x = c.input(0);
    c.require(x.rank() == 4, format_args!("{} is not a batch of images", x.ty()));
    let pads = c.list(numbers(c, PAD, 4).unwrap_or(vec![0; 4]));
    let axes = c.list(if c.has_channels_last() { [1, 2] } else { [2, 3] });
    let mode = c.choice("mode", &["constant", "reflect", "edge"]).unwrap_or("constant");
    x.node("Pad", &[pads, x.like(c.float_or("value", 0.0)), axes], [text("mode", mode)])
}

pub(super) const WINDOW: &str = "legacy_pad kernel kernels kernel_h kernel_w stride strides stride_h \
    stride_w dilation dilations dilation_h dilation_w pad pads pad_t pad_l pad_b pad_r";

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    one("AveragePool AveragePool1D AveragePool2D AveragePool3D", 1..=1, &[WINDOW, "global_pooling count_include_pad"], |c| average_pool(c, c.flag("count_include_pad"))),
    one("Conv Conv1D Conv2D Conv3D", 2..=3, &[WINDOW, "group"], conv),
    one("ConvRelu", 2..=3, &[WINDOW, "group"], |c| conv(c).unary("Relu")),
    one("ConvTranspose", 2..=3, &[KERNEL, STRIDE, ADJUSTMENT, PAD, "group legacy_pad"], conv_transpose),
    one("LpPool", 1..=1, &[WINDOW, "global_pooling p"], lp_pool),
    one("MaxPool MaxPool1D MaxPool2D MaxPool3D", 1..=1, &[WINDOW, "global_pooling"], max_pool),
    one("PadImage", 1..=1, &[PAD, "mode value"], pad_image),
];
