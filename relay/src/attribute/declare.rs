//! The macros that declare an operator and its keywords.

/// Declares an operator's struct: its name, and its attributes with their defaults.
///
/// ```
/// # use tenon_relay::{attributes, keywords, Attributes, Axes};
/// attributes! {
///     /// Shifts elements round an axis.
///     pub struct Roll = "roll" {
///         /// How far. It has no default, so a call must give it.
///         shift: i64,
///         /// Along which axis.
///         axis: i64 = -1,
///     }
/// }
/// assert_eq!(Roll::new(2).axis, -1);
///
/// // Operators that share their attributes are one struct, with a field that says which is meant.
/// keywords! {
///     /// The kinds of norm.
///     pub enum Order { One = "l1_norm", Two = "l2_norm" }
/// }
/// attributes! {
///     /// A norm over some axes.
///     pub struct Norm = kind: Order {
///         /// The axes to reduce.
///         axis: Axes = Axes::All,
///     }
/// }
/// assert_eq!(Norm::new(Order::Two).name(), "l2_norm");
/// ```
///
/// Fields are public, and `new` takes those that have no default.
#[macro_export]
macro_rules! attributes {
    (
        $(#[doc = $doc:literal])*
        $vis:vis struct $op:ident = $($name:literal)? $($kind:ident: $family:ty)? {
            $($(#[doc = $field_doc:literal])* $field:ident: $ty:ty $(= $default:expr)?),* $(,)?
        }
    ) => {
        $(#[doc = $doc])*
        #[derive(Clone, Debug, PartialEq)]
        $vis struct $op {
            $(
                /// Which operator of the family this is.
                pub $kind: $family,
            )?
            $($(#[doc = $field_doc])* pub $field: $ty,)*
        }

        $crate::attributes!(@new $op [$($kind: $family,)?] [] $($field: $ty $(= $default)?,)*);

        impl $crate::Attributes for $op {
            fn name(&self) -> &'static str {
                $($name)? $(self.$kind.keyword())?
            }

            fn fields(&self) -> Vec<$crate::Field> {
                Self::declaration().1
            }

            fn values(&self) -> Vec<(String, $crate::AttributeValue)> {
                vec![$((
                    stringify!($field).to_owned(),
                    $crate::AttributeType::to_value(&self.$field),
                )),*]
            }

            fn declaration() -> (&'static str, Vec<$crate::Field>) {
                let fields = vec![$($crate::Field {
                    name: stringify!($field),
                    doc: concat!($($field_doc),*),
                    default: $crate::attributes!(@default $($default)?)
                        .as_ref()
                        .map(<$ty as $crate::AttributeType>::to_value),
                }),*];
                (concat!($($doc),*), fields)
            }

            fn from_values(
                _name: &str,
                given: &[(String, $crate::AttributeValue)],
            ) -> Result<Self, $crate::AttributeError> {
                $crate::Field::check_keys(&[$(stringify!($field)),*], given)?;
                Ok(Self {
                    $($kind: {
                        let name = $crate::AttributeValue::Text(_name.to_owned());
                        $crate::Field::read("name", &[("name".to_owned(), name)], None)?
                    },)?
                    $($field: $crate::Field::read(
                        stringify!($field),
                        given,
                        $crate::attributes!(@default $($default)?),
                    )?,)*
                })
            }
        }
    };
    (@default) => { None };
    (@default $default:expr) => { Some($default) };
    (@new $op:ident [$($required:tt)*] [$($set:tt)*] $field:ident: $ty:ty = $default:expr, $($rest:tt)*) => {
        $crate::attributes!(@new $op [$($required)*] [$($set)* $field: $default,] $($rest)*);
    };
    (@new $op:ident [$($required:tt)*] [$($set:tt)*] $field:ident: $ty:ty, $($rest:tt)*) => {
        $crate::attributes!(@new $op [$($required)* $field: $ty,] [$($set)*] $($rest)*);
    };
    (@new $op:ident [$($required:ident: $ty:ty,)*] [$($set:tt)*]) => {
        impl $op {
            /// The operator with these attributes, and the default for every other.
            #[allow(dead_code, clippy::new_without_default, clippy::too_many_arguments)]
            pub fn new($($required: $ty),*) -> Self {
                Self { $($required,)* $($set)* }
            }
        }
    };
}

/// Declares an enum whose variants are strings in the text format: the values of an attribute, or
/// the names of a family of operators. `| "other"` accepts a second spelling.
#[macro_export]
macro_rules! keywords {
    (
        $(#[$attribute:meta])*
        $vis:vis enum $name:ident {
            $($(#[doc = $variant_doc:literal])* $variant:ident = $text:literal $(| $alias:literal)*),* $(,)?
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        $vis enum $name {
            $($(#[doc = $variant_doc])* #[doc = concat!(" Written `", $text, "`.")] $variant,)*
        }

        #[allow(dead_code)]
        impl $name {
            /// Every variant, in the order declared.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// How the text format writes it.
            pub fn keyword(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }

            /// The variant's doc comment.
            pub fn doc(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!($($variant_doc),*),)*
                }
            }
        }

        impl $crate::AttributeType for $name {
            fn expected() -> String {
                format!("one of {:?}", [$($text),*])
            }

            fn from_value(value: &$crate::AttributeValue) -> Option<Self> {
                let $crate::AttributeValue::Text(text) = value else { return None };
                match text.as_str() {
                    $($text $(| $alias)* => Some(Self::$variant),)*
                    _ => None,
                }
            }

            fn to_value(&self) -> $crate::AttributeValue {
                $crate::AttributeValue::Text(self.keyword().to_owned())
            }
        }
    };
}
