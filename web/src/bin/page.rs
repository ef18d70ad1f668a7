fn main() {
    highwater_web::page::start();
}
