//! What each part of cvmtune adds on a default server, as a table and as the README's picture.

use std::path::Path;

use anyhow::Result;
use cvmtune_report::text::{self, number};
use plotters::prelude::*;

use crate::fresh::{Arm, Comparison, stock_again_seconds, total_seconds};

const PEER_COLOUR: RGBColor = RGBColor(160, 160, 160);
const OUR_COLOUR: RGBColor = RGBColor(0, 114, 178);
const FONT: (&str, u32) = ("sans-serif", 18);
const WIDTH_PX: u32 = 800;
const ROW_PX: i32 = 32;
const BARS_LEFT_PX: i32 = 280;
const LONGEST_BAR_PX: f64 = 380.0;

struct Bar {
    label: &'static str,
    seconds: f64,
    colour: RGBColor,
}

pub fn print_and_draw(fresh: &[Comparison]) -> Result<()> {
    let total = |arm| total_seconds(fresh, arm);
    let again = stock_again_seconds(fresh);
    let stock = total(Arm::Stock);
    let bars = [
        ("Stock PostgreSQL", stock, PEER_COLOUR),
        ("Stock again (the noise)", again, PEER_COLOUR),
        ("pgtune's two settings", total(Arm::Pgtune), PEER_COLOUR),
        ("cvmtune's cost units", total(Arm::Units), OUR_COLOUR),
        (
            "Units and penalties",
            total(Arm::UnitsAndPenalties),
            OUR_COLOUR,
        ),
        (
            "Units, penalties and search",
            total(Arm::Guarded),
            OUR_COLOUR,
        ),
    ]
    .map(|(label, seconds, colour)| Bar {
        label,
        seconds,
        colour,
    });
    let rows = (bars.iter()).map(|it| {
        [
            it.label.into(),
            number(it.seconds),
            number(it.seconds / stock),
        ]
    });
    println!(
        "\n{}",
        text::table(&["part", "total s", "over stock"], rows)
    );

    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("gains.svg");
    let title = format!(
        "Time for {} reporting queries (shorter is better)",
        fresh.len()
    );
    draw(&path, &title, &bars, stock)?;
    println!("Its picture, for docs/gains.svg, is {}.", path.display());
    Ok(())
}

fn draw(path: &Path, title: &str, bars: &[Bar], stock_seconds: f64) -> Result<()> {
    let height_px = ROW_PX.unsigned_abs() * (u32::try_from(bars.len())? + 2);
    let area = SVGBackend::new(path, (WIDTH_PX, height_px)).into_drawing_area();
    // A page with a dark theme would otherwise hide the black text.
    area.fill(&WHITE)?;
    area.draw(&Text::new(
        title,
        (16, 14),
        FONT.into_font().style(FontStyle::Bold),
    ))?;
    let longest = bars.iter().map(|bar| bar.seconds).fold(0.0, f64::max);
    for (bar, row) in bars.iter().zip(1..) {
        let top = ROW_PX * row + ROW_PX / 2;
        let right = BARS_LEFT_PX + (LONGEST_BAR_PX * bar.seconds / longest) as i32;
        let corners = [(BARS_LEFT_PX, top), (right, top + ROW_PX * 3 / 4)];
        area.draw(&Rectangle::new(corners, bar.colour.filled()))?;
        area.draw(&Text::new(bar.label, (16, top + 6), FONT))?;
        let percent = 100.0 * bar.seconds / stock_seconds;
        let value = format!("{} s, {percent:.0}%", number(bar.seconds));
        area.draw(&Text::new(value, (right + 8, top + 6), FONT))?;
    }
    Ok(area.present()?)
}
