<table:table table:name="A"><table:table-row>
<table:table-cell office:value-type="string"><text:p>entity_id</text:p></table:table-cell>
<table:table-cell office:value-type="string"><text:p>event_type</text:p></table:table-cell>
<table:table-cell office:string-value="occurred_at"/><table:table-cell office:string-value="ok"/>
<table:table-cell office:string-value="at" table:number-columns-spanned="2"/><table:covered-table-cell/>
</table:table-row><table:table-row table:number-rows-repeated="2">
<table:table-cell office:value="7" table:formula="of:=7"><text:p>P&amp;<text:s text:c="2"/>007</text:p></table:table-cell>
<table:table-cell office:value-type="string" table:number-rows-spanned="1"><text:p>in<![CDATA[a]]></text:p></table:table-cell>
<table:table-cell office:date-value="2026-03-04T14:30:00"/><table:table-cell office:boolean-value="true"/>
<table:table-cell office:time-value="PT08H30M00S"/><table:table-cell table:number-columns-repeated="9"/>
</table:table-row></table:table>
