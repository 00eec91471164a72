# Filters of jq that jaq lacks, or defines another way.

def cells_($format; on_text):
  if type != "array" then error("\($format) needs an array, not \(type)") end
  | map(
      if type == "string" then on_text
      elif . == null then ""
      elif type == "array" or type == "object" then error("\($format) cannot put an \(type) in a cell")
      else tojson end);
def replace_($old; $new): split($old) | join($new);

def @csv: cells_("@csv"; "\"" + replace_("\""; "\"\"") + "\"") | join(",");
def @tsv:
  cells_("@tsv"; replace_("\\"; "\\\\") | replace_("\t"; "\\t") | replace_("\n"; "\\n") | replace_("\r"; "\\r"))
  | join("\t");

def IN(candidates): . as $value | isempty(candidates | select(. == $value)) | not;
def IN(values; candidates): isempty(values | select(IN(candidates))) | not;
def INDEX(rows; key): [rows | {(key | tostring): .}] | add // {};
def INDEX(key): INDEX(.[]; key);
def JOIN($table; rows; key; combine): rows | [., $table[key]] | combine;
def JOIN($table; rows; key): JOIN($table; rows; key; .);
def JOIN($table; key): [JOIN($table; .[]; key)];

def leaf_paths: paths(scalars);
def toarray: if type != "array" then [.] end;
def trimstr($text): ltrimstr($text) | rtrimstr($text);

def jaq_join_($separator): join($separator);
def join($separator): map(if . == null then "" end) | jaq_join_($separator);

def from_entries:
  map({
    ([.key, .Key, .name, .Name, .k | select(. != null)][0] | tostring):
      (if has("value") then .value elif has("Value") then .Value else .v end)
  })
  | add // {};
