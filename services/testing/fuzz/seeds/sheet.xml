<worksheet><dimension ref="A1:F4"/><sheetData>
<row r="1"><c r="A1" t="str"><v>Stock</v></c><c r="F1" t="e"><v>#N/A</v></c></row>
<row r="2"><c t="str"><v>entity_id</v></c><c t="str"><v>event_type</v></c><c t="str"><v>occurred_at</v></c>
<c t="inlineStr"><is><t>kg</t></is></c><c t="str"><v>ok</v></c><c t="str"><v>at</v></c></row>
<row r="3"><c r="A3" s="1"><v>7</v></c><c r="B3" t="s"><v>0</v></c><c r="C3" s="2"><v>46085.6</v></c>
<c r="D3"><f>1+0.25</f><v>1.25</v></c><c r="E3" t="b"><v>1</v></c><c r="F3" s="3"><v>0.35</v></c></row>
<row r="4"><c r="A4" s="4"><v>1067</v></c><c r="B4" t="s"><v>0</v></c><c r="C4" t="d"><v>2026-03-04T14:30:00</v></c>
<c r="D4" s="1"><v>12</v></c></row>
</sheetData><mergeCells count="2"><mergeCell ref="A1:C1"/><mergeCell ref="G4:H5"/></mergeCells></worksheet>
