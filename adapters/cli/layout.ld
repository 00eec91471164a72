/* The kernel maps code in blocks around each page that runs. With the code that most runs never
   reach set apart, fewer blocks are mapped. A pattern that matches nothing costs nothing. */
SECTIONS {
  /* Equal destructors are merged under any one of their names, so a name says nothing of their use. */
  .text.destructors : { *(.text.*drop_in_place*) }
  .text.occasional : {
    *(.text.*jaq_* .text.*num_bigint* .text.*libm*)
    *(.text.*boon* .text.*clap_complete* .text.*webbrowser* .text.*oauth2*)
    *(.text.*stepgraph_sim* .text.*stepgraph..server..* .text.*9stepgraph6server*)
    *(.text.*annotate_snippets* .text.*yaml* .text.*csv* .text.*jiff*tz* .text.*4core5slice4sort*)
    *(.text.*regex* .text.*aho_corasick* .text.*jsonpath_rust* .text.*pest*)
    *(.text.*rustls* .text.*webpki*)
  }
} INSERT AFTER .text;
