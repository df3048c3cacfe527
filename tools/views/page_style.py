"""The style sheet of the HTML report."""

from lanebench.tools.views.tables import COLOURS

STYLE = """
:root { --ink: #1b2430; --muted: #5b6675; --rule: #e3e7ec; --accent: #0b6bcb; color-scheme: light;
  --sans: Inter, system-ui, -apple-system, "Segoe UI", Roboto, "DejaVu Sans", sans-serif;
  --side: max(20px, calc(50% - 580px)); }
* { box-sizing: border-box; print-color-adjust: exact; }
body { margin: 0; background: #f5f6f8; color: var(--ink); font: 15px/1.5 var(--sans);
  overflow-wrap: anywhere; }
header { padding: 34px var(--side) 26px; background: #14202f; color: #fff; }
.brand { margin: 0; color: #7db7f5; font-size: 13px; font-weight: 600; letter-spacing: .04em; }
h1 { margin: 2px 0 16px; font-size: 28px; line-height: 1.25; letter-spacing: -.015em; }
dl { display: flex; flex-wrap: wrap; gap: 8px 34px; margin: 0; font-size: 13px; }
dt { color: #93a3b7; } dd { margin: 0; color: #e5ebf2; }
nav { display: flex; flex-wrap: wrap; gap: 4px 24px; padding: 11px var(--side); background: #fff;
  border-bottom: 1px solid var(--rule); font-size: 13.5px; }
nav a { color: var(--muted); font-weight: 500; text-decoration: none; }
nav a:hover { color: var(--accent); }
main { padding: 0 var(--side) 60px; }
h2 { margin: 38px 0 12px; font-size: 21px; letter-spacing: -.01em; }
h3 { margin: 26px 0 0; font-size: 16.5px; }
h4 { margin: 0 0 2px; font-size: 14px; }
.lead { margin: -8px 0 0; color: var(--muted); }
.note, figcaption { margin: 8px 0 0; color: var(--muted); font-size: 12.5px; }
h3 + .note { margin: 0 0 12px; font-size: 13.5px; }
.banner { margin: 22px 0 0; padding: 10px 16px; border: 1px solid #ecc778; border-radius: 8px;
  background: #fff6df; font-weight: 500; }
.card, .advice { margin: 0; padding: 14px 18px; border: 1px solid var(--rule); border-radius: 10px;
  background: #fff; min-width: 0; }
.advice { display: grid; grid-template-columns: 3fr 2fr; gap: 22px; margin-bottom: 14px;
  align-items: center; }
.advice p { margin: 0; }
.charts { display: grid; grid-template-columns: 1fr 1fr; gap: 14px; margin-bottom: 14px; }
.wide { grid-column: 1 / -1; }
figure { break-inside: avoid; }
figure svg { display: block; width: 100%; height: auto; }
figure text { font-family: var(--sans) !important; }
.findings { margin: -6px 0 0; padding: 0; list-style: none; }
.findings li { display: grid; grid-template-columns: 100px 1fr; align-items: baseline;
  padding: 9px 0; border-bottom: 1px solid var(--rule); }
.findings p { margin: 0; }
.kind { color: var(--muted); font-size: 11px; font-weight: 600; letter-spacing: .06em;
  text-transform: uppercase; }
.ranking .kind, .retention .kind { color: var(--accent); }
.tally { margin: 12px 0 0; color: var(--muted); font-size: 13px; }
.badge { padding: 2px 9px; border-radius: 10px; font-size: 12px; font-weight: 600;
  white-space: nowrap; }
.good { background: #dcf3e8; color: #0b6647; } .warn { background: #fdeec9; color: #7d5200; }
.bad { background: #fde0de; color: #a3231b; } .quiet { background: #eceff3; color: var(--muted); }
table { width: 100%; border-collapse: collapse; font-size: 13.5px; }
.scroll { overflow-x: auto; }
.figures { font-variant-numeric: tabular-nums; white-space: nowrap; }
.figures th, .figures td { padding: 4px 9px; text-align: right; }
.figures th { border-bottom: 1px solid #b9c1cb; color: var(--muted); font-size: 12.5px;
  white-space: normal; overflow-wrap: normal; vertical-align: bottom; }
.figures tr > :first-child, .named2 tr > :nth-child(2) { text-align: left; font-weight: 600; }
.figures .first td { border-top: 1px solid var(--rule); }
.figures tbody tr:hover { background: #f2f7fd; }
.bar { display: flex; width: 130px; height: 11px; margin-left: auto; overflow: hidden;
  border-radius: 3px; }
.listing td { padding: 7px 18px 7px 0; vertical-align: baseline; }
.listing tr + tr td { border-top: 1px solid var(--rule); }
.listing td:first-child { width: 1%; white-space: nowrap; }
.listing td:nth-child(2) { width: 30%; font-weight: 500; }
summary { color: var(--accent); font-weight: 500; cursor: pointer; }
pre, code { font: 13px/1.55 ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; }
pre { margin: 0; padding: 12px 16px; border-radius: 8px; background: #14202f; color: #e5ebf2;
  white-space: pre-wrap; }
@media (max-width: 760px) { .charts, .advice, .findings li { grid-template-columns: 1fr; } }
@media print { nav { display: none; } body { background: #fff; } h2, h3 { break-after: avoid; } }
""" + "".join(f".bar .{part} {{ background: {colour}; }}\n" for part, colour in COLOURS.items())
