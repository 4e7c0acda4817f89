//! The AVX2 and AVX-512 forms of each operation. One that is invalid is refused by the encoder.

use iced_x86::Code::*;
use tenon_te::DType;

use super::assembler::Forms;
use crate::vector::ir::Width::{self, W8, W16, W32, W64};
use crate::vector::ir::{Binary, Compare, Unary};

const NONE: Forms = (INVALID, INVALID);

pub const DOT_BYTES_ADD: Forms =
    (VEX_Vpdpbusd_ymm_ymm_ymmm256, EVEX_Vpdpbusd_zmm_k1z_zmm_zmmm512b32);
pub const FROM_HALF: Forms = (VEX_Vcvtph2ps_ymm_xmmm128, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae);
pub const TO_HALF: Forms =
    (VEX_Vcvtps2ph_xmmm128_ymm_imm8, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae);

/// Shuffle controls, two bits for each of four positions.
pub const SWAP_NEIGHBOURS: u8 = 0b10_11_00_01;
pub const SWAP_PAIRS: u8 = 0b01_00_11_10;

#[rustfmt::skip]
pub fn binary(op: Binary, width: Width) -> Forms {
    use Binary::*;
    match (op, width) {
        (FloatAdd, W32) => (VEX_Vaddps_ymm_ymm_ymmm256, EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er),
        (FloatAdd, W64) => (VEX_Vaddpd_ymm_ymm_ymmm256, EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er),
        (FloatSub, W32) => (VEX_Vsubps_ymm_ymm_ymmm256, EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er),
        (FloatSub, W64) => (VEX_Vsubpd_ymm_ymm_ymmm256, EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er),
        (FloatMul, W32) => (VEX_Vmulps_ymm_ymm_ymmm256, EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er),
        (FloatMul, W64) => (VEX_Vmulpd_ymm_ymm_ymmm256, EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er),
        (FloatDiv, W32) => (VEX_Vdivps_ymm_ymm_ymmm256, EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er),
        (FloatDiv, W64) => (VEX_Vdivpd_ymm_ymm_ymmm256, EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er),
        (FloatLesser, W32) => (VEX_Vminps_ymm_ymm_ymmm256, EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae),
        (FloatLesser, W64) => (VEX_Vminpd_ymm_ymm_ymmm256, EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae),
        (FloatGreater, W32) => (VEX_Vmaxps_ymm_ymm_ymmm256, EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae),
        (FloatGreater, W64) => (VEX_Vmaxpd_ymm_ymm_ymmm256, EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae),
        (FloatScale, W32) => (INVALID, EVEX_Vscalefps_zmm_k1z_zmm_zmmm512b32_er),
        (Add, W8) => (VEX_Vpaddb_ymm_ymm_ymmm256, INVALID),
        (Add, W16) => (VEX_Vpaddw_ymm_ymm_ymmm256, EVEX_Vpaddw_zmm_k1z_zmm_zmmm512),
        (Add, W32) => (VEX_Vpaddd_ymm_ymm_ymmm256, EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32),
        (Add, W64) => (VEX_Vpaddq_ymm_ymm_ymmm256, EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64),
        (Sub, W8) => (VEX_Vpsubb_ymm_ymm_ymmm256, INVALID),
        (Sub, W16) => (VEX_Vpsubw_ymm_ymm_ymmm256, INVALID),
        (Sub, W32) => (VEX_Vpsubd_ymm_ymm_ymmm256, EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32),
        (Sub, W64) => (VEX_Vpsubq_ymm_ymm_ymmm256, EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64),
        (Mul, W16) => (VEX_Vpmullw_ymm_ymm_ymmm256, INVALID),
        (Mul, W32) => (VEX_Vpmulld_ymm_ymm_ymmm256, EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32),
        (MulHigh, W16) => (VEX_Vpmulhuw_ymm_ymm_ymmm256, EVEX_Vpmulhuw_zmm_k1z_zmm_zmmm512),
        (MulLowWords, W64) => (VEX_Vpmuludq_ymm_ymm_ymmm256, EVEX_Vpmuludq_zmm_k1z_zmm_zmmm512b64),
        (ShiftLeft, W32) => (VEX_Vpsllvd_ymm_ymm_ymmm256, EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32),
        (ShiftLeft, W64) => (VEX_Vpsllvq_ymm_ymm_ymmm256, EVEX_Vpsllvq_zmm_k1z_zmm_zmmm512b64),
        (ShiftRight, W32) => (VEX_Vpsrlvd_ymm_ymm_ymmm256, EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32),
        (ShiftRight, W64) => (VEX_Vpsrlvq_ymm_ymm_ymmm256, EVEX_Vpsrlvq_zmm_k1z_zmm_zmmm512b64),
        (ShiftRightSigned, W32) => (VEX_Vpsravd_ymm_ymm_ymmm256, EVEX_Vpsravd_zmm_k1z_zmm_zmmm512b32),
        (Min, W8) => (VEX_Vpminsb_ymm_ymm_ymmm256, INVALID),
        (Min, W16) => (VEX_Vpminsw_ymm_ymm_ymmm256, INVALID),
        (Min, W32) => (VEX_Vpminsd_ymm_ymm_ymmm256, EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32),
        (Max, W8) => (VEX_Vpmaxsb_ymm_ymm_ymmm256, INVALID),
        (Max, W16) => (VEX_Vpmaxsw_ymm_ymm_ymmm256, INVALID),
        (Max, W32) => (VEX_Vpmaxsd_ymm_ymm_ymmm256, EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32),
        (UnsignedMin, W8) => (VEX_Vpminub_ymm_ymm_ymmm256, INVALID),
        (UnsignedMin, W16) => (VEX_Vpminuw_ymm_ymm_ymmm256, INVALID),
        (UnsignedMin, W32) => (VEX_Vpminud_ymm_ymm_ymmm256, EVEX_Vpminud_zmm_k1z_zmm_zmmm512b32),
        (UnsignedMax, W8) => (VEX_Vpmaxub_ymm_ymm_ymmm256, INVALID),
        (UnsignedMax, W16) => (VEX_Vpmaxuw_ymm_ymm_ymmm256, INVALID),
        (UnsignedMax, W32) => (VEX_Vpmaxud_ymm_ymm_ymmm256, EVEX_Vpmaxud_zmm_k1z_zmm_zmmm512b32),
        (And, W32) => (VEX_Vpand_ymm_ymm_ymmm256, EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32),
        (Or, W32) => (VEX_Vpor_ymm_ymm_ymmm256, EVEX_Vpord_zmm_k1z_zmm_zmmm512b32),
        (Xor, W32) => (VEX_Vpxor_ymm_ymm_ymmm256, EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32),
        (DotPairs, W32) => (VEX_Vpmaddwd_ymm_ymm_ymmm256, EVEX_Vpmaddwd_zmm_k1z_zmm_zmmm512),
        (DotBytePairs, W16) => (VEX_Vpmaddubsw_ymm_ymm_ymmm256, EVEX_Vpmaddubsw_zmm_k1z_zmm_zmmm512),
        (InterleaveLow, W32) => (VEX_Vunpcklps_ymm_ymm_ymmm256, EVEX_Vunpcklps_zmm_k1z_zmm_zmmm512b32),
        (InterleaveHigh, W32) => (VEX_Vunpckhps_ymm_ymm_ymmm256, EVEX_Vunpckhps_zmm_k1z_zmm_zmmm512b32),
        (Permute, W32) => (VEX_Vpermps_ymm_ymm_ymmm256, EVEX_Vpermps_zmm_k1z_zmm_zmmm512b32),
        (Blend(_), W32) => (VEX_Vpblendd_ymm_ymm_ymmm256_imm8, INVALID),
        (JoinHalves, W32) => (VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, EVEX_Vinsertf64x4_zmm_k1z_zmm_ymmm256_imm8),
        (LowWords, W32) => (VEX_Vshufps_ymm_ymm_ymmm256_imm8, EVEX_Vshufps_zmm_k1z_zmm_zmmm512b32_imm8),
        _ => NONE,
    }
}

/// The forms of an operation that is one instruction, and its immediate operand.
#[rustfmt::skip]
pub fn unary(op: Unary, width: Width) -> Option<(Forms, Option<u8>)> {
    use Unary::*;
    let forms = match (op, width) {
        (Swap(4 | 8), _) => (VEX_Vpermilps_ymm_ymmm256_imm8, EVEX_Vpermilps_zmm_k1z_zmmm512b32_imm8),
        (Swap(_) | FromHalf | ToHalf | RoundToHalf, _) => return None,
        (Sqrt, W32) => (VEX_Vsqrtps_ymm_ymmm256, EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er),
        (Sqrt, W64) => (VEX_Vsqrtpd_ymm_ymmm256, EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er),
        (IntToFloat, W32) => (VEX_Vcvtdq2ps_ymm_ymmm256, EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er),
        (FloatToInt, W32) => (VEX_Vcvttps2dq_ymm_ymmm256, EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae),
        (RoundEven | Floor | Ceil | Trunc, W32) => (VEX_Vroundps_ymm_ymmm256_imm8, EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae),
        (RoundEven | Floor | Ceil | Trunc, W64) => (VEX_Vroundpd_ymm_ymmm256_imm8, EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae),
        (ShiftLeft(_), W16) => (VEX_Vpsllw_ymm_ymm_imm8, INVALID),
        (ShiftLeft(_), W32) => (VEX_Vpslld_ymm_ymm_imm8, EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8),
        (ShiftLeft(_), W64) => (VEX_Vpsllq_ymm_ymm_imm8, EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8),
        (ShiftRight(_), W16) => (VEX_Vpsrlw_ymm_ymm_imm8, INVALID),
        (ShiftRight(_), W32) => (VEX_Vpsrld_ymm_ymm_imm8, EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8),
        (ShiftRight(_), W64) => (VEX_Vpsrlq_ymm_ymm_imm8, EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8),
        (ShiftRightSigned(_), W16) => (VEX_Vpsraw_ymm_ymm_imm8, INVALID),
        (ShiftRightSigned(_), W32) => (VEX_Vpsrad_ymm_ymm_imm8, EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8),
        (ShiftRightSigned(_), W64) => (INVALID, EVEX_Vpsraq_zmm_k1z_zmmm512b64_imm8),
        (UpperHalf, _) => (VEX_Vextractf128_xmmm128_ymm_imm8, EVEX_Vextractf64x4_ymmm256_k1z_zmm_imm8),
        (SignExtend, _) => (VEX_Vpmovsxdq_ymm_xmmm128, EVEX_Vpmovsxdq_zmm_k1z_ymmm256),
        (ZeroExtend, _) => (VEX_Vpmovzxdq_ymm_xmmm128, EVEX_Vpmovzxdq_zmm_k1z_ymmm256),
        (FloatToDouble, _) => (VEX_Vcvtps2pd_ymm_xmmm128, EVEX_Vcvtps2pd_zmm_k1z_ymmm256b32_sae),
        (IntToDouble, _) => (VEX_Vcvtdq2pd_ymm_xmmm128, EVEX_Vcvtdq2pd_zmm_k1z_ymmm256b32_er),
        (DoubleToFloat, _) => (VEX_Vcvtpd2ps_xmm_ymmm256, EVEX_Vcvtpd2ps_ymm_k1z_zmmm512b64_er),
        _ => NONE,
    };
    let immediate = match op {
        RoundEven => Some(8),
        Floor => Some(9),
        Ceil => Some(10),
        Trunc => Some(11),
        ShiftLeft(count) | ShiftRight(count) | ShiftRightSigned(count) => Some(count),
        Swap(distance) => Some(if distance == 4 { SWAP_NEIGHBOURS } else { SWAP_PAIRS }),
        UpperHalf => Some(1),
        _ => None,
    };
    Some((forms, immediate))
}

#[rustfmt::skip]
pub fn compare(op: Compare, width: Width) -> Forms {
    match (op, width) {
        (Compare::Equal, W8) => (VEX_Vpcmpeqb_ymm_ymm_ymmm256, INVALID),
        (Compare::Equal, W16) => (VEX_Vpcmpeqw_ymm_ymm_ymmm256, INVALID),
        (Compare::Equal, W32) => (VEX_Vpcmpeqd_ymm_ymm_ymmm256, EVEX_Vpcmpeqd_kr_k1_zmm_zmmm512b32),
        (Compare::Equal, W64) => (VEX_Vpcmpeqq_ymm_ymm_ymmm256, EVEX_Vpcmpeqq_kr_k1_zmm_zmmm512b64),
        (Compare::Greater, W8) => (VEX_Vpcmpgtb_ymm_ymm_ymmm256, INVALID),
        (Compare::Greater, W16) => (VEX_Vpcmpgtw_ymm_ymm_ymmm256, INVALID),
        (Compare::Greater, W32) => (VEX_Vpcmpgtd_ymm_ymm_ymmm256, EVEX_Vpcmpgtd_kr_k1_zmm_zmmm512b32),
        (Compare::Greater, W64) => (VEX_Vpcmpgtq_ymm_ymm_ymmm256, EVEX_Vpcmpgtq_kr_k1_zmm_zmmm512b64),
        (_, W32) => (VEX_Vcmpps_ymm_ymm_ymmm256_imm8, EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae),
        (_, W64) => (VEX_Vcmppd_ymm_ymm_ymmm256_imm8, EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae),
        _ => NONE,
    }
}

/// Adds a product to its first operand.
pub fn mul_add(width: Width) -> Forms {
    match width {
        W32 => (VEX_Vfmadd231ps_ymm_ymm_ymmm256, EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er),
        W64 => (VEX_Vfmadd231pd_ymm_ymm_ymmm256, EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er),
        _ => NONE,
    }
}

/// Multiplies its first operand, and adds to that.
pub fn scale_and_add(width: Width) -> Forms {
    match width {
        W32 => (VEX_Vfmadd213ps_ymm_ymm_ymmm256, EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er),
        W64 => (VEX_Vfmadd213pd_ymm_ymm_ymmm256, EVEX_Vfmadd213pd_zmm_k1z_zmm_zmmm512b64_er),
        _ => NONE,
    }
}

/// From the first lane of a vector with AVX2, and from a general register with AVX-512.
pub fn broadcast(width: Width) -> Forms {
    match width {
        W8 => (VEX_Vpbroadcastb_ymm_xmmm8, INVALID),
        W16 => (VEX_Vpbroadcastw_ymm_xmmm16, INVALID),
        W32 => (VEX_Vpbroadcastd_ymm_xmmm32, EVEX_Vpbroadcastd_zmm_k1z_r32),
        W64 => (VEX_Vpbroadcastq_ymm_xmmm64, EVEX_Vpbroadcastq_zmm_k1z_r64),
    }
}

/// Loads one element that fills a lane into all of them.
pub fn load_one(width: Width) -> Forms {
    match width {
        W32 => (VEX_Vbroadcastss_ymm_m32, EVEX_Vbroadcastss_zmm_k1z_xmmm32),
        W64 => (VEX_Vbroadcastsd_ymm_m64, EVEX_Vbroadcastsd_zmm_k1z_xmmm64),
        _ => broadcast(width),
    }
}

/// Loads neighbouring elements, each extended to a lane.
pub fn load(dtype: DType, lane: Width) -> Forms {
    match (Width::of(dtype), lane, dtype.is_signed()) {
        (W8, W16, false) => (VEX_Vpmovzxbw_ymm_xmmm128, INVALID),
        (W8, W16, true) => (VEX_Vpmovsxbw_ymm_xmmm128, INVALID),
        (W8, W32, false) => (VEX_Vpmovzxbd_ymm_xmmm64, EVEX_Vpmovzxbd_zmm_k1z_xmmm128),
        (W8, W32, true) => (VEX_Vpmovsxbd_ymm_xmmm64, EVEX_Vpmovsxbd_zmm_k1z_xmmm128),
        (W16, W32, false) => (VEX_Vpmovzxwd_ymm_xmmm128, EVEX_Vpmovzxwd_zmm_k1z_ymmm256),
        (W16, W32, true) => (VEX_Vpmovsxwd_ymm_xmmm128, EVEX_Vpmovsxwd_zmm_k1z_ymmm256),
        (W32, W32, _) => super::LOAD,
        (W64, W64, _) => (VEX_Vmovupd_ymm_ymmm256, EVEX_Vmovupd_zmm_k1z_zmmm512),
        (own, ..) if own == lane => (super::LOAD.0, INVALID),
        _ => NONE,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A processor may lack AVX-512, and then nothing else holds its forms to those that ran.
    #[test]
    fn both_forms_are_one_instruction() {
        use Binary::*;
        let binaries = [
            FloatAdd,
            FloatSub,
            FloatMul,
            FloatDiv,
            FloatLesser,
            FloatGreater,
            Add,
            Sub,
            Mul,
            MulHigh,
            MulLowWords,
            ShiftLeft,
            ShiftRight,
            ShiftRightSigned,
            Min,
            Max,
            UnsignedMin,
            UnsignedMax,
            DotPairs,
            DotBytePairs,
            InterleaveLow,
            InterleaveHigh,
            Permute,
        ];
        let unaries = [
            Unary::Sqrt,
            Unary::IntToFloat,
            Unary::FloatToInt,
            Unary::ShiftLeft(1),
            Unary::ShiftRight(1),
            Unary::ShiftRightSigned(1),
            Unary::Swap(4),
            Unary::SignExtend,
            Unary::ZeroExtend,
            Unary::FloatToDouble,
            Unary::IntToDouble,
            Unary::DoubleToFloat,
        ];
        let mut all = vec![DOT_BYTES_ADD, FROM_HALF, TO_HALF];
        for width in Width::ALL {
            all.extend(binaries.map(|op| binary(op, width)));
            all.extend(unaries.iter().filter_map(|&op| Some(unary(op, width)?.0)));
            let orders = [Compare::Equal, Compare::Greater, Compare::Unordered];
            all.extend(orders.map(|op| compare(op, width)));
            all.extend([mul_add, scale_and_add, broadcast, load_one].map(|forms| forms(width)));
            all.extend(DType::COMMON.iter().map(|&dtype| load(dtype, width)));
        }
        all.retain(|forms| forms.0 != INVALID && forms.1 != INVALID);
        assert!(all.len() > 40);
        for (narrow, wide) in all {
            assert_eq!(narrow.mnemonic(), wide.mnemonic());
            assert!(format!("{wide:?}").contains("zmm"), "{wide:?}");
        }
    }
}
