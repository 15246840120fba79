//! Results are tested against ONNX Runtime, in conformance/onnx.

#[test]
fn the_manual_lists_every_operator() {
    let page = include_str!("../../../../docs/onnx.md");
    let (_, lists) = page.split_once("## Operators").unwrap();
    let (standard, microsoft) = lists.split_once("In the domain `com.microsoft`:").unwrap();
    let names = |list: &'static str| list.split([',', '.']).map(str::trim).filter(|name| !name.is_empty());
    let microsoft = names(microsoft).map(|name| format!("com.microsoft.{name}"));
    let listed: Vec<String> = names(standard).map(str::to_owned).chain(microsoft).collect();
    assert_eq!(listed, tosac_onnx::operators());
}
