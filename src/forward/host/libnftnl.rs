//! What the safe `nftnl` crate lacks: arbitrary expressions, maps, counters and table-wide flushes.
//!
//! libnftnl objects are bags of numbered attributes, so one description serves them all.
#![expect(unsafe_code, reason = "wraps libnftnl")]

use std::ffi::{CStr, CString, c_void};
use std::ptr::NonNull;

use netlink_packet_core::NLM_F_CREATE;
use nftnl::expr::Expression;
use nftnl::nftnl_sys::{self as sys, libc};
use nftnl::{MsgType, NlMsg, ProtoFamily, Rule};

type Setter<T, R> = unsafe extern "C" fn(*mut T, u16, *const c_void, u32) -> R;

/// Attributes, each with the bytes of the C type that libnftnl expects for it.
#[derive(Default)]
pub struct Attributes(Vec<(u16, Vec<u8>)>);

impl Attributes {
    pub fn numbers(numbers: &[(u32, i32)]) -> Self {
        numbers.iter().fold(Self::default(), |all, (key, value)| all.u32(*key, *value as u32))
    }

    pub fn bytes(mut self, attribute: u32, value: &[u8]) -> Self {
        self.0.push((attribute as u16, value.to_vec()));
        self
    }

    pub fn u32(self, attribute: u32, value: u32) -> Self {
        self.bytes(attribute, &value.to_ne_bytes())
    }

    pub fn text(self, attribute: u32, value: &str) -> Self {
        self.bytes(attribute, c_string(value).as_bytes_with_nul())
    }

    /// Fills a newly allocated libnftnl object.
    ///
    /// # Safety
    /// `object` must be null or live, and `set` must be the setter for its type.
    unsafe fn fill<T, R>(&self, object: *mut T, set: Setter<T, R>) -> *mut T {
        assert!(!object.is_null(), "libnftnl is out of memory or does not know an expression");
        for (attribute, value) in &self.0 {
            // libnftnl reads integers through the pointer, so it must be aligned for them.
            let mut aligned = vec![0u64; value.len().div_ceil(8)];
            // SAFETY: `aligned` has room for the value, and libnftnl copies it.
            unsafe {
                value.as_ptr().copy_to(aligned.as_mut_ptr().cast(), value.len());
                set(object, *attribute, aligned.as_ptr().cast(), value.len() as u32);
            }
        }
        object
    }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text).expect("names and records hold no NUL")
}

pub struct Expr(pub &'static CStr, pub Attributes);

impl Expression for Expr {
    fn to_expr(&self, _: &Rule<'_>) -> NonNull<sys::nftnl_expr> {
        // SAFETY: the name is a C string, and `fill` returns no null. The rule takes ownership of the expression.
        unsafe {
            let expr = self.1.fill(sys::nftnl_expr_alloc(self.0.as_ptr()), sys::nftnl_expr_set);
            NonNull::new_unchecked(expr)
        }
    }
}

const NFT_MSG_NEWOBJ: i32 = 18;
const NFT_MSG_DELOBJ: i32 = 20;

pub enum Body<'a> {
    /// Without a handle, selects all rules of a chain or table.
    Rules(Attributes),
    Object(Attributes),
    Set(Attributes),
    /// A set and some of its elements. An empty list selects all elements.
    Elements(Attributes, &'a [Attributes]),
}

/// This many of the largest elements fit in a netlink attribute's 64 KiB.
pub const ELEMENTS_PER_MESSAGE: usize = 128;

/// A message, with the family of its table.
pub struct Message<'a>(pub Body<'a>, pub ProtoFamily);

// SAFETY: names are at most 256 bytes and elements are limited in number, so no message is larger
// than `nft_nlmsg_maxsize`.
unsafe impl NlMsg for Message<'_> {
    unsafe fn write(&self, buffer: *mut c_void, sequence: u32, verb: MsgType) {
        let (add, delete) = match self.0 {
            Body::Rules(_) => (libc::NFT_MSG_NEWRULE, libc::NFT_MSG_DELRULE),
            Body::Object(_) => (NFT_MSG_NEWOBJ, NFT_MSG_DELOBJ),
            Body::Set(_) => (libc::NFT_MSG_NEWSET, libc::NFT_MSG_DELSET),
            Body::Elements(..) => (libc::NFT_MSG_NEWSETELEM, libc::NFT_MSG_DELSETELEM),
        };
        let (kind, flags) = if verb == MsgType::Add { (add, NLM_F_CREATE) } else { (delete, 0) };
        let family = self.1 as u16;
        // SAFETY: the caller provides a buffer of `nft_nlmsg_maxsize`. Each object is allocated,
        // filled and freed here; a set owns its elements.
        unsafe {
            let header =
                sys::nftnl_nlmsg_build_hdr(buffer.cast(), kind as u16, family, flags, sequence);
            match &self.0 {
                Body::Rules(attributes) => {
                    let rule = attributes.fill(sys::nftnl_rule_alloc(), sys::nftnl_rule_set_data);
                    sys::nftnl_rule_nlmsg_build_payload(header, rule);
                    sys::nftnl_rule_free(rule);
                }
                Body::Object(attributes) => {
                    let object = attributes.fill(sys::nftnl_obj_alloc(), sys::nftnl_obj_set_data);
                    sys::nftnl_obj_nlmsg_build_payload(header, object);
                    sys::nftnl_obj_free(object);
                }
                Body::Set(attributes) => {
                    let set = attributes.fill(sys::nftnl_set_alloc(), sys::nftnl_set_set_data);
                    sys::nftnl_set_nlmsg_build_payload(header, set);
                    sys::nftnl_set_free(set);
                }
                Body::Elements(attributes, elements) => {
                    assert!(elements.len() <= ELEMENTS_PER_MESSAGE);
                    let set = attributes.fill(sys::nftnl_set_alloc(), sys::nftnl_set_set_data);
                    for element in *elements {
                        let new = sys::nftnl_set_elem_alloc();
                        sys::nftnl_set_elem_add(set, element.fill(new, sys::nftnl_set_elem_set));
                    }
                    sys::nftnl_set_elems_nlmsg_build_payload(header, set);
                    sys::nftnl_set_free(set);
                }
            }
        }
    }
}
