//! CPUID leaves as text, in the form that `cpuid -r` prints.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, ensure};
use raw_cpuid::CpuIdResult;

use super::cpu::ZEROS;

const REMEDY: &str = "make the file with `cpuid -r -1 > cpuid.txt`";

/// One CPU's answers, by leaf and subleaf.
#[derive(Debug, Default, PartialEq)]
pub struct Dump(BTreeMap<(u32, u32), CpuIdResult>);

impl Dump {
    /// Parses the first CPU's leaves. The other CPUs' lines are only checked.
    pub fn parse(text: &str) -> Result<Self> {
        let mut dump = Self::default();
        let mut is_first_cpu = true;
        for (number, line) in lines(text) {
            if is_heading(&line) {
                is_first_cpu = dump.0.is_empty();
                continue;
            }
            let (leaf, subleaf, registers) = parse_leaf(&line).with_context(|| {
                format!(
                    "line {number}: expected `LEAF SUBLEAF: eax=… ebx=… ecx=… edx=…` with 8 hex \
                     digits a register, found {}; {REMEDY}",
                    quote(&line)
                )
            })?;
            if is_first_cpu {
                let earlier = dump.insert(leaf, subleaf, registers);
                ensure!(
                    earlier.is_none_or(|earlier| earlier == registers),
                    "line {number}: leaf {leaf:#x}, subleaf {subleaf:#x} came earlier with other \
                     values; {REMEDY}"
                );
            }
        }
        for leaf in [0, 1] {
            ensure!(
                dump.0.contains_key(&(leaf, 0)),
                "leaf {leaf} is missing, and every CPU has it; {REMEDY}"
            );
        }
        Ok(dump)
    }

    /// Returns a leaf's registers, or zeros if the leaf is absent.
    pub fn get(&self, leaf: u32, subleaf: u32) -> CpuIdResult {
        self.0.get(&(leaf, subleaf)).copied().unwrap_or(ZEROS)
    }

    pub fn insert(&mut self, leaf: u32, subleaf: u32, value: CpuIdResult) -> Option<CpuIdResult> {
        self.0.insert((leaf, subleaf), value)
    }
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "CPU:")?;
        for ((leaf, subleaf), CpuIdResult { eax, ebx, ecx, edx }) in &self.0 {
            writeln!(
                f,
                "   {leaf:#010x} {subleaf:#04x}: \
                 eax={eax:#010x} ebx={ebx:#010x} ecx={ecx:#010x} edx={edx:#010x}"
            )?;
        }
        Ok(())
    }
}

/// The lines that are not blank, trimmed and in lower case, with their numbers.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, String)> {
    (1..)
        .zip(text.lines())
        .map(|(number, line)| (number, line.trim().to_ascii_lowercase()))
        .filter(|(_, line)| !line.is_empty())
}

/// The start of a line, safe to show in a terminal.
pub fn quote(line: &str) -> String {
    format!("{:?}", line.chars().take(100).collect::<String>())
}

pub fn hex(word: &str) -> Option<u64> {
    let digits = word.strip_prefix("0x")?;
    u64::from_str_radix(digits, 16)
        .ok()
        .filter(|_| !digits.starts_with('+'))
}

/// Whether the line is a heading such as `cpu:` or `cpu 17:`.
fn is_heading(line: &str) -> bool {
    line.strip_prefix("cpu")
        .and_then(|rest| rest.strip_suffix(':'))
        .is_some_and(|number| number.trim().bytes().all(|byte| byte.is_ascii_digit()))
}

fn parse_leaf(line: &str) -> Option<(u32, u32, CpuIdResult)> {
    let words: Vec<&str> = line.split_whitespace().take(7).collect();
    let [leaf, subleaf, eax, ebx, ecx, edx] = words[..] else {
        return None;
    };
    let number = |word: &str| u32::try_from(hex(word)?).ok();
    // Requiring every digit catches a file that was cut off inside its last number.
    let register = |word: &str, name| number(word.strip_prefix(name).filter(|n| n.len() == 10)?);
    let registers = CpuIdResult {
        eax: register(eax, "eax=")?,
        ebx: register(ebx, "ebx=")?,
        ecx: register(ecx, "ecx=")?,
        edx: register(edx, "edx=")?,
    };
    Some((
        number(leaf)?,
        number(subleaf.strip_suffix(':')?)?,
        registers,
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::platform::{cpu::Cpu, kernel::Kernel, verdict};

    const AZURE: &str = include_str!("../../../../tests/fixtures/machines/azure-snp/cpuid.txt");

    #[test]
    fn a_dump_prints_as_it_was_read() {
        assert_eq!(Dump::parse(AZURE).unwrap().to_string(), AZURE);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(1000)
        })]

        #[test]
        fn any_text_spliced_into_a_dump_is_read_or_refused_with_the_remedy(
            start in 0..AZURE.len(),
            removed in prop_oneof![0..4_usize, 0..AZURE.len()],
            inserted in "(?s).{0,40}|[0-9a-fx:=+ \r\n]{0,12}|[0-9a-f]",
        ) {
            let rest = AZURE.get(start + removed..).unwrap_or("");
            match Dump::parse(&format!("{}{inserted}{rest}", &AZURE[..start])) {
                Ok(dump) => prop_assert_eq!(Dump::parse(&dump.to_string()).unwrap(), dump),
                Err(error) => prop_assert!(error.to_string().contains(REMEDY)),
            }
        }

        #[test]
        fn any_registers_give_a_verdict_with_evidence(
            answers in prop::collection::vec(any::<[u32; 4]>(), 1..40),
        ) {
            let cpu = Cpu::decode(|leaf, subleaf| {
                let [eax, ebx, ecx, edx] = answers[(leaf ^ subleaf) as usize % answers.len()];
                CpuIdResult { eax, ebx, ecx, edx }
            });
            prop_assert!(!verdict::decide(&cpu, &Kernel::default()).evidence.is_empty());
        }
    }
}
