//! Writes the Rust code for one varlink interface.

use heck::{ToSnakeCase, ToUpperCamelCase};
use zlink_idl::{Comment, CustomEnum, CustomType, Field, Interface, Method, Type};

use crate::settings::{InterfaceSettings, Names, Settings};

#[derive(Default)]
pub struct Module {
    pub code: String,
    /// The name of every type and field, in each form that a setting may use.
    pub names: Names,
}

pub fn generate(name: &str, interface: &Interface, settings: &Settings) -> Module {
    let (own, module) = (&settings.interfaces[name], Module::default());
    let mut generator = Generator { name, interface, settings, own, module };
    for custom_type in interface.custom_types() {
        let name = generator.renamed(custom_type.name());
        match custom_type {
            CustomType::Enum(it) => generator.write_enum(&name, it),
            CustomType::Object(it) => {
                let is_strict = generator.is_in_a_request(it.name());
                let fields = Vec::from_iter(it.fields());
                generator.write_struct(&name, &doc(&name, it.comments()), &fields, is_strict);
            }
        }
    }
    generator.write_errors();
    generator.write_methods();
    generator.module
}

struct Generator<'a> {
    /// The last part of the interface's name, such as `Worker`.
    name: &'a str,
    interface: &'a Interface<'a>,
    settings: &'a Settings,
    own: &'a InterfaceSettings,
    module: Module,
}

impl Generator<'_> {
    fn write_methods(&mut self) {
        let mut signatures = String::new();
        for method in self.interface.methods() {
            let (name, parameters) = (method.name(), Vec::from_iter(method.inputs()));
            self.write_struct(name, &doc(name, method.comments()), &parameters, true);
            signatures += &format!("    {name} -> {},\n", self.write_reply(method));
        }
        let (name, descriptors) = (self.interface.name(), self.own.max_descriptors);
        self.module.code += &format!(
            "crate::varlink::interface! {{\n    \"{name}\", descriptors: {descriptors},\n{signatures}}}\n"
        );
    }

    /// Writes the type of a method's reply, and returns the path of that type.
    fn write_reply(&mut self, method: &Method) -> String {
        if method.has_no_outputs() {
            return "crate::varlink::Empty".into();
        }
        let name = self.own.replies.find(&[method.name().to_string()]);
        let name = name.map_or(format!("{}Reply", method.name()), String::from);
        let doc = format!("/// The reply to [`{}`].\n", method.name());
        self.write_struct(&name, &doc, &Vec::from_iter(method.outputs()), false);
        self.path(&name)
    }

    fn write_errors(&mut self) {
        let mut variants = String::new();
        for error in self.interface.errors() {
            let name = error.name();
            let members = error.fields().map(|field| self.member(name, field));
            let fields: String = members.map(|it| it.declaration("")).collect();
            variants += &doc(name, error.comments());
            variants += &format!("#[zlink(rename_all = \"camelCase\")]\n{name} {{\n{fields}}},\n");
        }
        self.module.code += &format!(
            "/// Why a call was refused.\n#[derive(Debug, zlink::ReplyError)]\n\
             #[zlink(interface = \"{}\")]\npub enum Error {{\n{variants}}}\n\n",
            self.interface.name()
        );
    }

    fn write_enum(&mut self, name: &str, definition: &CustomEnum) {
        self.module.names.insert(name.into());
        if let Some(path) = self.own.external.get(name) {
            // This compiles only if the external enum has exactly the interface's variants.
            let variants = definition.variants().map(|it| it.name().to_upper_camel_case());
            let arms: String = variants.map(|it| format!("{path}::{it} => (), ")).collect();
            self.module.code += &format!("const _: fn({path}) = |it| match it {{ {arms}}};\n\n");
            return;
        }
        let mut code = doc(name, definition.comments()) + &self.derives(name, "Copy, Eq, ");
        code += &format!("pub enum {name} {{\n");
        if self.settings.derives.keys_of(name).contains(&"Default") {
            code += "#[default]\n";
        }
        for variant in definition.variants() {
            let text = variant.name();
            code += &doc(&format!("{name}.{text}"), variant.comments());
            code += &format!("#[serde(rename = \"{text}\")]\n{},\n", text.to_upper_camel_case());
        }
        self.module.code += &(code + "}\n\n");
    }

    fn write_struct(&mut self, name: &str, doc: &str, fields: &[&Field], is_strict: bool) {
        let is_new = self.module.names.insert(name.into());
        let members = self.members(name, fields);
        if !is_new || self.own.external.contains_key(name) {
            // This compiles only if the existing struct has exactly these fields and types.
            let path = self.path(name);
            let copies: String = members.iter().map(Member::typed_copy).collect();
            self.module.code +=
                &format!("const _: fn({path}) -> {path} = |it| {path} {{\n{copies}}};\n\n");
            return;
        }
        let has_float = fields.iter().any(|it| self.contains(it.ty(), &|ty| *ty == Type::Float));
        let mut code = format!("{doc}{}", self.derives(name, if has_float { "" } else { "Eq, " }));
        code += "#[serde(rename_all = \"camelCase\")]\n";
        if is_strict || self.settings.strict.contains(name) {
            code += "#[serde(deny_unknown_fields)]\n";
        }
        let fields: String = members.iter().map(|it| it.declaration("pub ")).collect();
        self.module.code += &format!("{code}pub struct {name} {{\n{fields}}}\n\n");
    }

    /// Returns a struct's Rust fields. The fields of a group become a struct of their own.
    fn members(&mut self, owner: &str, mut fields: &[&Field]) -> Vec<Member> {
        let mut members = Vec::new();
        while let Some(field) = fields.first() {
            let mut groups = self.settings.groups.iter();
            let Some(group) = groups.find(|it| it.within == owner && it.first == **field.name())
            else {
                members.push(self.member(owner, field));
                fields = &fields[1..];
                continue;
            };
            let last = fields.iter().position(|it| group.last == **it.name());
            let grouped;
            (grouped, fields) = fields.split_at(1 + last.expect("a group's last field is missing"));
            let doc = format!("/// The fields of [`{owner}`] that are also used on their own.\n");
            self.write_struct(&group.name, &doc, grouped, false);
            let (name, rust_type) = (group.name.to_snake_case(), self.path(&group.name));
            members.push(Member { attributes: "#[serde(flatten)]\n".into(), name, rust_type });
        }
        members
    }

    fn member(&mut self, owner: &str, field: &Field) -> Member {
        let name = field.name();
        // The settings may name a field in any of these forms, and the most exact one counts.
        let forms =
            [format!("{}.{owner}.{name}", self.name), format!("{owner}.{name}"), name.to_string()];
        let mut attributes = doc(&forms[0], field.comments());
        let null_fields = self.settings.written_as_null.get(&format!("{}.{owner}", self.name));
        let is_optional = matches!(field.ty(), Type::Optional(_));
        if is_optional && null_fields.is_some_and(|fields| !fields.contains(&name.to_string())) {
            attributes += "#[serde(skip_serializing_if = \"Option::is_none\")]\n";
        }
        let rust_type = self.rust_type(field.ty(), &forms);
        self.module.names.extend(forms);
        Member { attributes, name: name.to_snake_case(), rust_type }
    }

    fn rust_type(&self, ty: &Type, field: &[String]) -> String {
        let Settings { strings, map_keys, integers, boxed, .. } = self.settings;
        match ty {
            Type::Bool => "bool".into(),
            Type::Float => "f64".into(),
            Type::Int => integers.find(field).unwrap_or("u64").into(),
            Type::String => strings.find(field).unwrap_or("String").into(),
            Type::ForeignObject => "serde_json::Map<String, serde_json::Value>".into(),
            Type::Optional(it) => format!("Option<{}>", self.rust_type(it.inner(), field)),
            Type::Array(it) => format!("Vec<{}>", self.rust_type(it.inner(), field)),
            Type::Map(it) => {
                let key = map_keys.find(field).unwrap_or("String");
                format!("std::collections::BTreeMap<{key}, {}>", self.rust_type(it.inner(), field))
            }
            Type::Custom(name) if field.iter().any(|it| boxed.contains(it)) => {
                format!("Box<{}>", self.path(&self.renamed(name)))
            }
            Type::Custom(name) => self.path(&self.renamed(name)),
            Type::Any | Type::Enum(_) | Type::Object(_) => {
                panic!("{} has the unsupported type {ty}; declare a named type", field[0])
            }
        }
    }

    fn derives(&self, name: &str, extra: &str) -> String {
        let listed = self.settings.derives.keys_of(name).join(", ");
        let always = "Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize";
        format!("#[derive({always}, {extra}{listed})]\n")
    }

    fn renamed(&self, name: &str) -> String {
        self.settings.renamed.get(name).map_or(name, String::as_str).into()
    }

    fn path(&self, name: &str) -> String {
        self.own.external.get(name).map_or(name, String::as_str).into()
    }

    fn is_in_a_request(&self, name: &str) -> bool {
        let is_named = |ty: &Type| ty.as_custom().is_some_and(|it| **it == *name);
        let mut parameters = self.interface.methods().flat_map(|method| method.inputs());
        parameters.any(|parameter| self.contains(parameter.ty(), &is_named))
    }

    /// Returns whether `ty`, or any type inside `ty`, is wanted.
    fn contains(&self, ty: &Type, is_wanted: &dyn Fn(&Type) -> bool) -> bool {
        match ty {
            _ if is_wanted(ty) => true,
            Type::Optional(it) | Type::Array(it) | Type::Map(it) => {
                self.contains(it.inner(), is_wanted)
            }
            Type::Custom(name) => {
                let definition = self.interface.custom_types().find(|it| it.name() == name);
                let object = definition.and_then(|it| it.as_object());
                object.is_some_and(|it| it.fields().any(|it| self.contains(it.ty(), is_wanted)))
            }
            _ => false,
        }
    }
}

/// One field of a Rust struct or of an error.
struct Member {
    attributes: String,
    name: String,
    rust_type: String,
}

impl Member {
    fn declaration(&self, visibility: &str) -> String {
        format!("{}{visibility}{}: {},\n", self.attributes, self.name, self.rust_type)
    }

    fn typed_copy(&self) -> String {
        let Self { name, rust_type, .. } = self;
        format!("{name}: std::convert::identity::<{rust_type}>(it.{name}),\n")
    }
}

/// Turns a varlink comment into a doc comment. Integrators have no other reference than these
/// comments, so a missing one fails the build.
fn doc<'a>(subject: &str, comments: impl Iterator<Item = &'a Comment<'a>>) -> String {
    let lines = Vec::from_iter(comments.map(Comment::text));
    assert!(!lines.is_empty(), "{subject} has no comment; add one to its .varlink file");
    format!("/// {}\n", lines.join(" "))
}
