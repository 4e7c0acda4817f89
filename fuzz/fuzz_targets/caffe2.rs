//! Any pair of nets is refused, or translated and expanded to operators that the interpreter can take.
//!
//! An input is a header, the predict net and the init net, with `SEPARATOR` between them. The header's
//! first byte says whether the predict net is text. Then each of its inputs has a byte for its element
//! type, one for its rank, and one for each extent.

#![no_main]

use tenon::{Backend, DType, Dim, Error, Model, Options, TensorType, named};

const SEPARATOR: &[u8] = b"\n----\n";

fn split(bytes: &[u8]) -> (&[u8], &[u8]) {
    let at = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
    at.map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + SEPARATOR.len()..]))
}

fn load(bytes: &[u8]) -> Result<Model, Error> {
    let (header, nets) = split(bytes);
    let (predict, init) = split(nets);
    let mut header = header.iter().map(|&byte| usize::from(byte));
    let mut next = || header.next().unwrap_or(0);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(["predict_net.pb", "predict_net.pbtxt"][next() % 2]);
    std::fs::write(&path, predict).unwrap();
    std::fs::write(folder.path().join("init_net.pb"), init).unwrap();

    let mut ty = || {
        let dtype =
            [DType::F32, DType::I32, DType::I64, DType::Bool, DType::F16, DType::U8][next() % 6];
        let extent = |byte| if byte < 128 { Dim::from(byte) } else { named(&format!("n{byte}")) };
        TensorType::new((0..next() % 6).map(|_| extent(next())).collect::<Vec<_>>(), dtype)
    };
    let inputs = Model::load(&path)?.inputs();
    let types: Vec<_> = inputs.iter().map(|port| (&*port.name, ty())).collect();
    Model::load_caffe2(&path, None, &types)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let interpreter = Options::new().backend(Backend::Interpreter);
    if let Err(fault) = load(bytes).and_then(|model| model.compile(&interpreter)) {
        assert!(!fault.to_string().is_empty());
    }
});
